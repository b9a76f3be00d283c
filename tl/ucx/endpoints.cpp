#include "tl/ucx/endpoints.h"

#include "core/ops/mismatch.h"

namespace tutti::ucx {
namespace {

// What a frame counts for against the window beside a copied body, so that all are bounded.
constexpr uint32_t kFrameCost = 256;
constexpr size_t kWidestWindow = 2 * kMiB;
// Enough to keep a connection busy, and few enough to stay in the cache.
constexpr int kMaxFramesInUcp = 4;
// Below this, two copies cost less than a loan's three further packets, and than cma's pinning of
// pages.
constexpr size_t least_loan(const Lanes& lanes) { return lanes.over_rdma ? 32 * kKiB : 128 * kKiB; }
constexpr size_t kMaxLoanBytes = 16 * kMiB;
// A peer that runs gives loans back within its thread's interval.
constexpr std::chrono::seconds kTimeToRecall{1};
// The control channel gets this long to give a better reason for a broken connection.
constexpr std::chrono::seconds kTimeForNews{2};

uint32_t later_of(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) > 0 ? a : b; }

const Worker::Counter& made(Worker::Counter& counter) {
  if (!counter) counter = std::make_shared<Pending>();
  return counter;
}

Task throwing(std::exception_ptr error) {
  std::rethrow_exception(error);
  co_return;
}

}  // namespace

Endpoints::Endpoints(const WorkerOptions& options, Members members)
    : members_(members),
      on_gpu_(options.gpu != nullptr),
      shared_(SharedWorker::of(options)),
      first_(std::max(members.only, 0)),
      links_(members.only < 0 ? members.size : 1) {
  if (card().body.size() > kMaxCardBytes) {
    fail(TUTTI_ERROR_SYSTEM, "UCX's address is too long; name fewer devices in UCX_NET_DEVICES");
  }
  for (int i = 0; i < std::ssize(links_); ++i) links_[i].window = window_for(first_ + i);
  const std::scoped_lock lock(shared_.lock);
  shared_.users[id_] = this;
}

Endpoints::~Endpoints() {
  const std::scoped_lock lock(shared_.lock);
  shared_.users.erase(id_);
  for (Link& each : links_) decline_offers(each);
}

OobMessage Endpoints::card() const {
  return {OobMessage::of(id_).body + shared_.worker->address()};
}

void Endpoints::introduce(int peer, const OobMessage& card) {
  const std::scoped_lock lock(shared_.lock);
  link(peer).id = card.as<uint64_t>();
  link(peer).endpoint = &shared_.worker->endpoint(card.body.substr(sizeof id_));
}

Lanes Endpoints::lanes_to(int peer) {
  const std::scoped_lock lock(shared_.lock);
  shared_.worker->connect(*link(peer).endpoint);
  return link(peer).endpoint->lanes;
}

// All may send to one rank at once, so they share its memory. A ring has only neighbours, however
// long it is.
uint32_t Endpoints::window_for(int peer) const {
  const int distance = std::abs(peer - members_.rank);
  if (distance == 1 || distance == members_.size - 1) return kWidestWindow;
  return std::clamp(32 * kMiB / members_.size, 128 * kKiB, kWidestWindow);
}

void Endpoints::begin_call(const Signature& signature) {
  const std::scoped_lock lock(shared_.lock);
  note_call(signature);
}

inline void Endpoints::note_call(const Signature& signature) {
  ++call_;
  signature_ = signature;
  if (early_frames_ == 0) return;
  for (const Link& each : links_) {
    const auto next = each.early.find(each.taken);
    if (next != each.early.end()) compare_call(next->second.head);
  }
}

void Endpoints::take_back_call() {
  const std::scoped_lock lock(shared_.lock);
  --call_;
}

// Ranks that differ may have chosen different algorithms, and so never look at each other's frames.
// The count of a bcast that may run ahead is left to the rank that takes them.
void Endpoints::compare_call(const PacketHeader& head) {
  if (call_ == 0 || mismatch_) return;
  const auto age = static_cast<int32_t>(call_ - head.call);
  Signature sent = head.header.signature;
  if (runs_ahead_ && sent.collective == TUTTI_BCAST) sent.count = signature_.count;
  if (age == 0 ? sent != signature_ : age > 0 && runs_ahead_)
    mismatch_ = {head.from, {signature_}, head.header, age > 0};
}

void Endpoints::check_all_is_taken() {
  const std::scoped_lock lock(shared_.lock);
  for (const Link& each : links_) {
    if (each.early.empty()) continue;
    const PacketHeader& head = each.early.begin()->second.head;
    fail_by_leftover(members_.rank, head.from, head.header.signature);
  }
}

PacketHeader Endpoints::head_for(const Link& link, Kind kind, uint32_t number) const {
  return {kind, 0, members_.rank, link.id, number, static_cast<uint32_t>(call_), link.out.header};
}

void Endpoints::tell(Link& link, Kind kind, uint32_t number, const Worker::Counter& pending) {
  const bool asks = kind == Kind::question;
  shared_.worker->send(*link.endpoint, asks ? Worker::Form::wants_reply : Worker::Form::plain,
                       bytes_of(head_for(link, kind, number)), asks ? bytes_of(id_) : Bytes(),
                       pending);
}

inline void Endpoints::post(const Signature& signature, Transfers sends, Transfers receives) {
  const auto begin = [&](Flow& flow, const Transfer& transfer) {
    flow.active = true;
    flow.header = {signature, transfer.whole};
    flow.rest = transfer.extent;
  };
  for (const Transfer& each : receives) begin(link(each.peer).in, each);
  for (const Transfer& each : sends) {
    Link& to = link(each.peer);
    begin(to.out, each);
    to.message_bytes = members_.only < 0 ? each.extent.bytes : each.whole;
  }
}

void Endpoints::pause(Transfers receives) {
  for (const Transfer& each : receives)
    link(each.peer).is_awaited = std::exchange(link(each.peer).in.active, false);
  is_paused_ = true;
}

void Endpoints::resume(Transfers receives) {
  for (const Transfer& each : receives) link(each.peer).in.active = link(each.peer).is_awaited;
  is_paused_ = false;
}

// A credit does not wait for this, so it may have been lost with an earlier endpoint.
bool Endpoints::make_contact(int peer) {
  Link& with = link(peer);
  if (!members_.team) return with.has_contact = true;
  const auto verdict =
      with.first_contact.poll(*members_.team, peer, *shared_.worker, with.endpoint);
  if (verdict != FirstContact::ask) return with.has_contact = verdict == FirstContact::made;
  shared_.worker->confirm(*with.endpoint);
  if (with.credited > 0) tell(with, Kind::credit, with.credited);
  return false;
}

void Endpoints::push(int peer) {
  Link& to = link(peer);
  Flow& out = to.out;
  if (!has_contact(peer)) return;
  if (!to.endpoint->handle) shared_.worker->connect(*to.endpoint);
  // A pair's message that fits the window is copied, so that its send ends without the receive.
  const Lanes& lanes = to.endpoint->lanes;
  const size_t least = members_.only < 0 ? least_loan(lanes) : to.window + 1;
  const bool lends = on_gpu_ ? to.message_bytes > 0 : lanes.one_sided && to.message_bytes >= least;
  const size_t most = lends            ? kMaxLoanBytes
                      : lanes.over_tcp ? Worker::kMaxBodyBytes
                                       : Worker::kSegmentBytes;
  const Worker::Counter& pending = made(out.pending);
  while (out.active && to.sent_cost - to.credit < to.window && pending->count < kMaxFramesInUcp) {
    const Extent body = out.rest.slice(0, most);
    out.rest = out.rest.slice(body.bytes, SIZE_MAX);
    out.active = out.rest.bytes > 0;
    out.needs_receipt = lends;
    to.sent_cost += kFrameCost + (lends ? 0 : body.bytes);
    PacketHeader head = head_for(to, Kind::frame, to.sent++);
    head.last = !out.active;
    if (lends) {
      shared_.worker->lend(*to.endpoint, bytes_of(head), body, pending);
    } else if (ShortHeader::can_stand_for(head, body.bytes)) {
      shared_.worker->send(*to.endpoint, Worker::Form::brief, bytes_of(ShortHeader::of(head)),
                           {body.data, body.bytes}, pending);
    } else {
      shared_.worker->send(*to.endpoint, Worker::Form::plain, bytes_of(head),
                           {body.data, body.bytes}, pending);
    }
  }
  if (out.needs_receipt && !out.active && pending->count == 0 && !pending->failure) {
    out.needs_receipt = false;
    tell(to, Kind::receipt, to.sent, pending);
  }
}

// False unless it is this frame's turn. No frame is longer than what is left of this rank's own
// extent, so a peer cannot cause a write past a buffer.
bool Endpoints::take(Link& link, const PacketHeader& head, Bytes body, Offer offer) {
  Flow& in = link.in;
  if (!in.active || head.number != link.taken || mismatch_) return false;
  const size_t bytes = offer.handle ? offer.bytes : body.size();
  const bool same_call = head.call == static_cast<uint32_t>(call_);
  if (!is_same(head.header, in.header) || !same_call || bytes > in.rest.bytes ||
      (bytes == in.rest.bytes) != (head.last != 0)) {
    mismatch_ = {head.from, in.header, head.header};
    // That makes the error message point to the call before, which left the frame or went without
    // it.
    if (!same_call) mismatch_->sent.signature.protocol = 1;
    return false;
  }
  const Extent place = in.rest.slice(0, bytes);
  if (offer.handle) {
    shared_.worker->pull(*link.endpoint, offer, place, made(in.pending));
    in.needs_receipt = true;
  } else {
    copy(place, body.data());
  }
  in.rest = in.rest.slice(bytes, SIZE_MAX);
  in.active = in.rest.bytes > 0;
  ++link.taken;
  link.heard_in = call_;
  link.taken_cost += kFrameCost + body.size();
  return true;
}

void Endpoints::take_early(int peer) {
  Link& from = link(peer);
  while (from.in.active && !from.early.empty()) {
    const auto next = from.early.find(from.taken);
    if (next == from.early.end() || (next->second.offer.handle && !has_contact(peer))) break;
    if (!take(from, next->second.head, next->second.body, next->second.offer)) break;
    from.early.erase(next);
    --early_frames_;
  }
}

// What stays uncredited is less than a window, so a sender whose frames are all taken has room.
void Endpoints::give_credit(int peer) {
  Link& from = link(peer);
  from.credited = from.taken_cost;
  has_contact(peer);
  tell(from, Kind::credit, from.credited);
}

void Endpoints::decline_offers(Link& link) {
  link.withdrawn = true;
  early_frames_ -= std::erase_if(link.early, [&](const auto& entry) {
    if (entry.second.offer.handle) shared_.worker->decline(entry.second.offer);
    return entry.second.offer.handle != nullptr;
  });
}

// A loan is pulled by the thread whose step it is, after the packets that have come with it: one
// of them may withdraw it.
bool Endpoints::arrive(const PacketHeader& head, Bytes body, Offer offer) noexcept try {
  if (!is_peer(head.from)) return false;
  Link& from = link(head.from);
  if (head.kind == Kind::frame) {
    if (offer.handle ? from.withdrawn : take(from, head, body, {})) return false;
    compare_call(head);
    const bool is_new =
        from.early.emplace(head.number, Frame{head, {body.begin(), body.end()}, offer}).second;
    early_frames_ += is_new;
    return is_new && offer.handle;
  }
  if (head.kind == Kind::credit) {
    from.credit = later_of(from.credit, head.number);
  } else if (head.kind == Kind::receipt) {
    if (!from.in.active && head.number == from.taken) from.in.needs_receipt = false;
  } else if (head.kind == Kind::withdrawal) {
    decline_offers(from);
    if (from.endpoint) from.endpoint->is_suspect = true;
  } else if (head.kind == Kind::answer) {
    from.confirmed = head.last ? from.sent : later_of(from.confirmed, head.number);
    from.asking = false;
  }
  return false;
} catch (const std::bad_alloc&) {
  out_of_memory_ = true;
  return false;
}

uint32_t Endpoints::frames_from(int peer) const {
  return is_peer(peer) ? links_[peer - first_].taken + links_[peer - first_].early.size() : 0;
}

// Throws if there is no point in waiting for `peer`.
inline void Endpoints::check(int peer) {
  const Link& to = link(peer);
  if (mismatch_ || out_of_memory_ || !to.has_contact || to.endpoint->failure ||
      to.out.has_failed() || to.in.has_failed())
    check_closely(peer);
}

void Endpoints::check_closely(int peer) {
  if (mismatch_) {
    if (mismatch_->is_leftover)
      fail_by_leftover(members_.rank, mismatch_->peer, mismatch_->sent.signature);
    throw Mismatch(members_.rank, mismatch_->expected, mismatch_->peer, mismatch_->sent);
  }
  if (out_of_memory_) throw std::bad_alloc();
  if (!has_contact(peer)) return;
  const auto name_of = [&](int rank) {
    return members_.team ? members_.team->oob.name_of(rank) : rank;
  };
  const Link& to = link(peer);
  for (const Failure failure : {to.endpoint->failure, to.out.failure(), to.in.failure()}) {
    if (!failure || Clock::now() - failure.since < kTimeForNews) continue;
    fail(TUTTI_ERROR_PEER,
         "rank {} cannot reach rank {} through UCX ({}); if that rank lives, check "
         "TUTTI_INTERFACE, the UCX_ variables and the firewall",
         name_of(members_.rank), name_of(peer), failure.why);
  }
}

// A send ends once UCP is rid of it, because after the call nobody may drive the worker for a
// while.
inline Endpoints::TransferState Endpoints::move(Transfers sends, Transfers receives) {
  TransferState state;
  const auto look_at = [&](int peer, const Flow& flow) {
    if (flow.is_done()) return;
    if (state.awaited < 0) state.awaited = peer;
    state.left += flow.rest.bytes + (flow.pending ? flow.pending->count : 0) + 1;
  };
  for (const Transfer& each : sends) {
    const Flow& out = link(each.peer).out;
    if (out.active || out.needs_receipt) push(each.peer);
  }
  for (const Transfer& each : receives) {
    const Link& from = link(each.peer);
    if (from.in.active && !from.early.empty()) take_early(each.peer);
    if (from.taken_cost - from.credited >= from.window / 2) give_credit(each.peer);
    look_at(each.peer, from.in);
    if (state.to_arrive || from.heard_in == call_) continue;
    state.awaited = each.peer;
    state.to_arrive = true;
  }
  for (const Transfer& each : sends) look_at(each.peer, link(each.peer).out);
  return state;
}

Endpoints::TransferState Endpoints::advance(Transfers sends, Transfers receives) {
  shared_.progress();
  const TransferState state = move(sends, receives);
  if (state.awaited >= 0) check(state.awaited);
  return state;
}

// Whatever is wrong is left for `step` to find. No pull is begun, as no peer lends so little.
bool Endpoints::try_call(const Signature& signature, Transfers sends, Transfers receives,
                         int polls) {
  std::unique_lock lock(shared_.lock);
  const auto give_up = [&](Endpoints* /*self*/) { pause(receives); };
  std::unique_ptr<Endpoints, decltype(give_up)> under_way(this, give_up);
  note_call(signature);
  post(signature, sends, receives);
  for (bool is_first = true; move(sends, receives).awaited >= 0; is_first = false) {
    if (polls-- < 0) return false;
    if (!is_first) {
      lock.unlock();  // the peer may be a thread that needs the worker
      relax();
      lock.lock();
    }
    shared_.progress();
  }
  std::ignore = under_way.release();
  return true;
}

// The deadline starts again whenever something moves.
Task Endpoints::step(Signature signature, Transfers sends, Transfers receives) {
  TransferState now{.awaited = members_.rank};
  std::exception_ptr error;
  try {
    // While this lives, whichever thread drives the worker may fill the receives.
    const auto unpost = [&](Endpoints* /*self*/) {
      if (now.awaited < 0) return;
      const std::scoped_lock lock(shared_.lock);
      for (const Transfer& each : receives) link(each.peer).in.active = false;
    };
    const std::unique_ptr<Endpoints, decltype(unpost)> posted(this, unpost);
    {
      const std::scoped_lock lock(shared_.lock);
      is_paused_ ? resume(receives) : post(signature, sends, receives);
      now = move(sends, receives);
      if (now.awaited >= 0) now = advance(sends, receives);
    }
    while (now.awaited >= 0) {
      const TransferState before = now;
      co_await until({before.awaited, before.to_arrive}, [&] {
        const std::scoped_lock lock(shared_.lock);
        now = advance(sends, receives);
        return now != before;
      });
    }
    co_return;
  } catch (...) {
    error = std::current_exception();
  }
  Task failed = with_cleanup(throwing(error), [&] { return recall(sends, receives); });
  co_await failed;
}

// Gets a failed step's buffers back from UCP. Pulls end by themselves, and loans as their receivers
// decline them, unless a peer has stopped altogether.
Task Endpoints::recall(Transfers sends, Transfers receives) {
  const auto is_lent = [&](const Transfer& each) {
    return link(each.peer).out.needs_receipt && link(each.peer).out.is_pending();
  };
  const auto is_pulled = [&](const Transfer& each) { return link(each.peer).in.is_pending(); };
  Clock::time_point limit = Clock::now() + kTimeToRecall;
  const auto has_ended = [&] {
    const std::scoped_lock lock(shared_.lock);
    if (std::ranges::none_of(sends, is_lent) && std::ranges::none_of(receives, is_pulled))
      return true;
    shared_.progress();
    return Clock::now() > limit;
  };
  {
    const std::scoped_lock lock(shared_.lock);
    for (Link& each : links_) decline_offers(each);
    for (const Transfer& each : sends) {
      if (is_lent(each)) tell(link(each.peer), Kind::withdrawal, 0);
    }
  }
  co_await until(kOwnWork, has_ended);
  {
    // Only with RDMA does a loan hold on to the caller's memory in this process.
    const std::scoped_lock lock(shared_.lock);
    for (const Transfer& each : sends) {
      if (!is_lent(each)) continue;
      Endpoint& to = *link(each.peer).endpoint;
      to.is_suspect = true;
      if (to.lanes.over_rdma && !on_gpu_) {
        shared_.worker->close(to);
      } else {
        link(each.peer).out.needs_receipt = false;
      }
    }
    for (const Transfer& each : receives) {
      if (is_pulled(each)) shared_.worker->close(*link(each.peer).endpoint);
    }
  }
  limit = Clock::now() + kTimeToRecall;
  co_await until(kOwnWork, has_ended);
}

bool Endpoints::has_taken(Transfers receives) {
  const std::scoped_lock lock(shared_.lock);
  return std::ranges::none_of(receives,
                              [&](const Transfer& each) { return link(each.peer).in.active; });
}

bool Endpoints::has_message(int peer) {
  const std::scoped_lock lock(shared_.lock);
  shared_.progress();
  return link(peer).early.contains(link(peer).taken);
}

Task Endpoints::peek(int peer, Header& header) {
  co_await until(arrival_of(peer), [&] {
    const std::scoped_lock lock(shared_.lock);
    const Link& from = link(peer);
    if (!from.early.contains(from.taken)) shared_.progress();
    const auto next = from.early.find(from.taken);
    if (next == from.early.end()) {
      check(peer);
      return false;
    }
    header = next->second.head.header;
    return true;
  });
}

// UCP's flush promises nothing about the far end of an active message, so this asks.
bool Endpoints::has_drained(int peer) {
  const std::scoped_lock lock(shared_.lock);
  Link& to = link(peer);
  if (to.confirmed == to.sent || to.endpoint->failure) return true;
  if (!std::exchange(to.asking, true)) tell(to, Kind::question, peer);
  shared_.progress();
  return false;
}

Task Endpoints::drain(Oob& oob) {
  const int end = first_ + static_cast<int>(links_.size());
  for (int peer = first_; peer < end; ++peer) has_drained(peer);  // all are asked at once
  for (int peer = first_; peer < end; ++peer) {
    WaitTimer wait_timer;
    co_await until(peer,
                   [&] { return has_drained(peer) || (wait_timer.due() && oob.has_left(peer)); });
    const std::scoped_lock lock(shared_.lock);
    link(peer).confirmed = link(peer).sent;
  }
}

}  // namespace tutti::ucx
