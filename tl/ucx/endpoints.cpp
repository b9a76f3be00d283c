#include "tl/ucx/endpoints.h"

#include <unistd.h>

#include <unordered_map>

#include "core/ops/mismatch.h"
#include "tl/ucx/devices.h"

namespace tutti::ucx {
namespace {

// What a frame counts for against the window beside its body, so that empty ones are bounded too.
constexpr uint64_t kFrameCost = 256;
// Enough to keep a connection busy, and few enough to stay in the cache.
constexpr int kMaxPacketsInUcp = 4;
// The control channel gets this long to give a better reason for a broken connection.
constexpr std::chrono::seconds kTimeForNews{2};
// With the id of its Endpoints, it has to fit a message.
constexpr size_t kMaxAddressBytes = 15'000;

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace

// The process's worker for an interface, and the Endpoints that use it. It is never freed: a peer
// may still have a question for it.
class Endpoints::SharedWorker {
 public:
  static SharedWorker& of(const std::string& interface) {
    static std::mutex opening;
    const std::scoped_lock lock(opening);
    static auto* const all = new std::map<std::string, SharedWorker*>;
    // A child has no use for workers that its parent could not open.
    std::erase_if(
        *all, [](auto& each) { return !each.second->worker && each.second->process_ != getpid(); });
    if (!all->empty() && all->begin()->second->process_ != getpid()) {
      fail(TUTTI_ERROR_SYSTEM, "UCX does not survive a fork; fork before its first use, or exec");
    }
    SharedWorker*& instance = (*all)[interface];
    if (!instance) instance = new SharedWorker;
    if (!instance->worker) instance->open(interface);
    return *instance;
  }

  void progress() {
    attended_ = true;
    worker->progress();
  }

  std::mutex mutex;  // for the worker, and for the state of all its users
  std::unordered_map<uint64_t, Endpoints*> users;
  Worker* worker = nullptr;

 private:
  SharedWorker() {
    thread_.add(this, [this] { return poll(); });
    // The thread has to be out of UCX before that library's destructors run. A signal's handler may
    // call exit on a thread that holds `mutex`, so this does not take that.
    const auto stop = [](int /*status*/, void* shared_worker) {
      SharedWorker& self = *static_cast<SharedWorker*>(shared_worker);
      if (self.process_ != getpid()) return;
      const std::scoped_lock lock(self.serving_);
      self.exiting_ = true;
    };
    on_exit(stop, this);
  }

  // If it fails, a later team may try again.
  void open(const std::string& interface) {
    thread_.start();
    Worker* const opened = open_worker(interface, on_packet, this);
    const std::scoped_lock lock(mutex);
    worker = opened;
    thread_.wake(Urgency::watch);
  }

  // Peers connect and drain while this process is in no call.
  Urgency poll() {
    const std::scoped_lock serving(serving_);
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || exiting_ || std::exchange(attended_, false)) return Urgency::watch;
    if (!worker) return Urgency::nothing;
    return worker->progress() ? Urgency::poll : Urgency::watch;
  }

  static void on_packet(void* context, Bytes packet, Endpoint* sender) {
    static_assert(sizeof(PacketHeader) <= Worker::kMaxHeadBytes);
    SharedWorker& shared_worker = *static_cast<SharedWorker*>(context);
    PacketHeader packet_header;
    if (packet.size() < sizeof packet_header) return;
    std::memcpy(&packet_header, packet.data(), sizeof packet_header);
    const auto found = shared_worker.users.find(packet_header.to_id);
    Endpoints* endpoints = found == shared_worker.users.end() ? nullptr : found->second;
    if (endpoints && (packet_header.from < endpoints->first_ ||
                      packet_header.from >= endpoints->first_ + std::ssize(endpoints->links_))) {
      return;
    }
    try {
      if (packet_header.kind != PacketHeader::Kind::question) {
        if (endpoints) endpoints->arrive(packet_header, packet.subspan(sizeof packet_header));
      } else if (sender) {
        // Endpoints that are gone need nothing more. The question says whom it was meant for.
        const Link* link = endpoints ? &endpoints->link(packet_header.from) : nullptr;
        const PacketHeader answer{.kind = PacketHeader::Kind::answer,
                                  .from = static_cast<int32_t>(packet_header.number),
                                  .to_id = packet_header.from_id,
                                  .number = link ? link->taken + link->early.size() : UINT64_MAX};
        shared_worker.worker->send(*sender, bytes_of(answer), {}, nullptr, false);
      }
    } catch (const std::bad_alloc&) {  // it cannot pass through UCP
      if (endpoints) endpoints->out_of_memory_ = true;
    }
  }

  pid_t process_ = getpid();
  bool attended_ = false;
  std::mutex serving_;  // for `exiting_`; its thread takes no signal
  bool exiting_ = false;
  // Not one of the core's: either may be the thread that gets here, and a duty cannot add another.
  ProgressThread thread_{"tutti-ucx"};
};

// While it lives, whichever thread drives the worker may fill the step's receives.
class Endpoints::Posting {
 public:
  Posting(Endpoints& endpoints, const Signature& signature, Transfers sends, Transfers receives)
      : endpoints_(endpoints), receives_(receives) {
    const std::scoped_lock lock(endpoints.shared_worker_.mutex);
    for (const Transfer& each : sends) {
      endpoints.link(each.peer).out = {true, {signature, each.whole}, each.extent};
    }
    for (const Transfer& each : receives) {
      endpoints.link(each.peer).in = {true, {signature, each.whole}, each.extent};
    }
  }
  Posting(Posting&&) = delete;
  ~Posting() {
    const std::scoped_lock lock(endpoints_.shared_worker_.mutex);
    for (const Transfer& each : receives_) endpoints_.link(each.peer).in.active = false;
  }

 private:
  Endpoints& endpoints_;
  Transfers receives_;
};

Endpoints::Endpoints(const TeamView& team, int first, int peers)
    : team_(team),
      shared_worker_(SharedWorker::of(interface_for(team.info))),
      first_(first),
      links_(peers),
      window_(std::clamp(32 * kMiB / team.info.size, 128 * kKiB, 2 * kMiB)) {
  if (shared_worker_.worker->address().size() > kMaxAddressBytes) {
    fail(TUTTI_ERROR_SYSTEM, "UCX's address is too long; name fewer devices in UCX_NET_DEVICES");
  }
  const std::scoped_lock lock(shared_worker_.mutex);
  shared_worker_.users[id_] = this;
}

Endpoints::~Endpoints() {
  const std::scoped_lock lock(shared_worker_.mutex);
  shared_worker_.users.erase(id_);
}

OobMessage Endpoints::card() const {
  return {OobMessage::of(id_).body + shared_worker_.worker->address()};
}

void Endpoints::introduce(int peer, const OobMessage& card) {
  const std::scoped_lock lock(shared_worker_.mutex);
  link(peer).endpoints = card.as<uint64_t>();
  link(peer).endpoint = &shared_worker_.worker->endpoint(card.body.substr(sizeof id_));
}

void Endpoints::begin_call(const Signature& signature) {
  const std::scoped_lock lock(shared_worker_.mutex);
  ++call_;
  signature_ = signature;
  for (const Link& each : links_) {
    if (!each.early.empty()) compare_call(each.early.begin()->second.packet_header);
  }
}

// Ranks that differ may have chosen different algorithms, and so never look at each other's frames.
void Endpoints::compare_call(const PacketHeader& packet_header) {
  if (call_ == 0 || packet_header.call != call_ || packet_header.header.signature == signature_)
    return;
  if (!mismatch_) mismatch_ = {packet_header.from, {signature_}, packet_header.header};
}

void Endpoints::tell(Link& link, PacketHeader::Kind kind, uint64_t number, Bytes body) {
  const bool frame = kind == PacketHeader::Kind::frame;
  if (frame && !link.outbox) link.outbox = std::make_shared<Outbox>();
  const PacketHeader packet_header{kind,  team_.info.rank, id_, link.endpoints, number,
                                   call_, link.out.header};
  shared_worker_.worker->send(*link.endpoint, bytes_of(packet_header), body,
                              frame ? link.outbox : nullptr, kind == PacketHeader::Kind::question);
}

// A credit does not wait for this, so it may have been lost with an earlier endpoint.
bool Endpoints::has_contact(Link& link) {
  const int peer = first_ + static_cast<int>(&link - links_.data());
  const auto verdict = link.first_contact.poll(team_, peer, *shared_worker_.worker, link.endpoint);
  if (verdict != FirstContact::ask) return verdict == FirstContact::made;
  tell(link, PacketHeader::Kind::question, peer);
  if (link.credited > 0) tell(link, PacketHeader::Kind::credit, link.credited);
  return false;
}

void Endpoints::push(Link& link) {
  if (!has_contact(link)) return;
  Flow& out = link.out;
  while (out.active && link.sent_cost - link.credit < window_ &&
         (!link.outbox || link.outbox->packets < kMaxPacketsInUcp)) {
    const Extent body = out.rest.slice(0, Worker::kMaxBodyBytes);
    tell(link, PacketHeader::Kind::frame, link.sent++, {body.data, body.bytes});
    link.sent_cost += body.bytes + kFrameCost;
    out.rest = out.rest.slice(body.bytes, SIZE_MAX);
    out.active = out.rest.bytes > 0;
  }
}

// False unless it is this frame's turn. Lengths come from this rank's own call, so a peer cannot
// cause a write past a buffer.
bool Endpoints::take(Link& link, const PacketHeader& packet_header, Bytes body) {
  Flow& in = link.in;
  if (!in.active || packet_header.number != link.taken || mismatch_) return false;
  const Extent place = in.rest.slice(0, Worker::kMaxBodyBytes);
  if (packet_header.header != in.header || packet_header.call != call_ ||
      body.size() != place.bytes) {
    mismatch_ = {packet_header.from, in.header, packet_header.header};
    // That makes the error message point to the call before, which left the frame or went without
    // it.
    if (packet_header.call != call_) mismatch_->sent.signature.protocol = 1;
    return false;
  }
  copy(place, body.data());
  in.rest = in.rest.slice(place.bytes, SIZE_MAX);
  in.active = in.rest.bytes > 0;
  ++link.taken;
  link.taken_cost += place.bytes + kFrameCost;
  return true;
}

// What stays uncredited is less than a window, so a sender whose frames are all taken has room.
void Endpoints::pull(Link& link) {
  while (!link.early.empty()) {
    const Frame& first = link.early.begin()->second;
    if (!take(link, first.packet_header, first.body)) break;
    link.early.erase(link.early.begin());
  }
  if (link.taken_cost - link.credited < window_ / 2) return;
  link.credited = link.taken_cost;
  has_contact(link);
  tell(link, PacketHeader::Kind::credit, link.credited);
}

void Endpoints::arrive(const PacketHeader& packet_header, Bytes body) {
  Link& from = link(packet_header.from);
  if (packet_header.kind == PacketHeader::Kind::credit) {
    from.credit = std::max(from.credit, packet_header.number);
  } else if (packet_header.kind == PacketHeader::Kind::answer) {
    from.confirmed = std::max(from.confirmed, packet_header.number);
    from.asking = false;
    from.endpoint->has_answered = true;
  } else if (!take(from, packet_header, body)) {
    compare_call(packet_header);
    from.early.emplace(packet_header.number, Frame{packet_header, {body.begin(), body.end()}});
  }
}

// Throws if there is no point in waiting for `peer`.
void Endpoints::check(int peer) {
  if (mismatch_) {
    throw Mismatch(team_.info.rank, mismatch_->expected, mismatch_->peer, mismatch_->sent);
  }
  if (out_of_memory_) throw std::bad_alloc();
  if (!has_contact(link(peer))) return;
  const Endpoint& endpoint = *link(peer).endpoint;
  if (!endpoint.failure || Clock::now() - endpoint.failed_at < kTimeForNews) return;
  fail(TUTTI_ERROR_PEER,
       "rank {} cannot reach rank {} through UCX ({}); if that rank lives, check TUTTI_INTERFACE, "
       "the UCX_ variables and the firewall",
       team_.oob.name_of(team_.info.rank), team_.oob.name_of(peer), endpoint.failure);
}

// A send ends once UCP is rid of it, because after the call nobody may drive the worker for a
// while.
Endpoints::TransferState Endpoints::advance(Transfers sends, Transfers receives) {
  const std::scoped_lock lock(shared_worker_.mutex);
  for (const Transfer& each : sends) push(link(each.peer));
  for (const Transfer& each : receives) pull(link(each.peer));
  const auto look = [&] {
    TransferState state;
    const auto waits = [&](int peer, uint64_t left) {
      if (state.awaited < 0) state.awaited = peer;
      state.left += left;
    };
    for (const Transfer& each : receives) {
      if (const Flow& in = link(each.peer).in; in.active) waits(each.peer, in.rest.bytes + 1);
    }
    for (const Transfer& each : sends) {
      const Link& to = link(each.peer);
      if (to.out.active || to.outbox->packets > 0 || to.outbox->lost) {
        waits(each.peer, to.out.rest.bytes + 1);
      }
    }
    return state;
  };
  if (look().awaited < 0) return {};
  shared_worker_.progress();
  for (const Transfer& each : receives) pull(link(each.peer));
  const TransferState state = look();
  if (state.awaited >= 0) check(state.awaited);
  return state;
}

// The deadline starts again whenever something moves.
Task Endpoints::step(Signature signature, Transfers sends, Transfers receives) {
  const Posting posting(*this, signature, sends, receives);
  for (TransferState now = advance(sends, receives); now.awaited >= 0;) {
    const TransferState before = now;
    co_await until(before.awaited, [&] {
      now = advance(sends, receives);
      return now != before;
    });
  }
}

bool Endpoints::has_message(int peer) {
  const std::scoped_lock lock(shared_worker_.mutex);
  shared_worker_.progress();
  return link(peer).early.contains(link(peer).taken);
}

Task Endpoints::peek(int peer, Header& header) {
  co_await until(peer, [&] {
    const std::scoped_lock lock(shared_worker_.mutex);
    const Link& from = link(peer);
    if (!from.early.contains(from.taken)) shared_worker_.progress();
    const auto next = from.early.find(from.taken);
    if (next == from.early.end()) {
      check(peer);
      return false;
    }
    header = next->second.packet_header.header;
    return true;
  });
}

// UCP's flush promises nothing about the far end of an active message, so this asks.
bool Endpoints::has_drained(int peer) {
  const std::scoped_lock lock(shared_worker_.mutex);
  Link& to = link(peer);
  if (to.confirmed >= to.sent || to.endpoint->failure) return true;
  if (!std::exchange(to.asking, true)) tell(to, PacketHeader::Kind::question, peer);
  shared_worker_.progress();
  return false;
}

Task Endpoints::drain() {
  const int end = first_ + static_cast<int>(links_.size());
  for (int peer = first_; peer < end; ++peer) has_drained(peer);  // all are asked at once
  for (int peer = first_; peer < end; ++peer) {
    WaitTimer wait_timer;
    co_await until(
        peer, [&] { return has_drained(peer) || (wait_timer.due() && team_.oob.has_left(peer)); });
    const std::scoped_lock lock(shared_worker_.mutex);
    link(peer).confirmed = link(peer).sent;
  }
}

}  // namespace tutti::ucx
