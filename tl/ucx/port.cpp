#include "tl/ucx/port.h"

#include <unistd.h>

#include <unordered_map>

#include "core/mismatch.h"

namespace tutti::ucx {
namespace {

// What a frame counts for against the window beside its body, so that empty ones are bounded too.
constexpr uint64_t kFrameCost = 256;
// Enough to keep a connection busy, and few enough to stay in the cache.
constexpr int kMostPacketsInUcp = 4;
// The control channel gets this long to give a better reason for a broken connection.
constexpr std::chrono::seconds kTimeForNews{2};
// With its port's id, it has to fit a parcel.
constexpr size_t kMostAddressBytes = 15'000;

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace

// The process's worker and its ports. It is never freed: a peer may still have a question for it.
class Port::Hub {
 public:
  static Hub& of(const std::string& interface) {
    static std::mutex opening;
    const std::scoped_lock lock(opening);
    // A child has no use for a hub that its parent could not open.
    if (!instance || (!instance->worker && instance->process_ != getpid())) instance = new Hub;
    if (instance->process_ != getpid()) {
      fail(TUTTI_ERROR_SYSTEM, "UCX does not survive a fork; fork before its first use, or exec");
    }
    if (!instance->worker) instance->open(interface);
    if (instance->interface_ != interface) {
      fail(TUTTI_ERROR_SETTING,
           R"(UCX is on the interface "{}" already; give all teams the same TUTTI_INTERFACE)",
           instance->interface_);
    }
    return *instance;
  }

  void progress() {
    attended_ = true;
    worker->progress();
  }

  std::mutex mutex;  // for the worker, and for the state of all ports
  std::unordered_map<uint64_t, Port*> ports;
  Worker* worker = nullptr;

 private:
  Hub() {
    service_.add(this, [this] { return serve(); });
    // The thread has to be out of UCX before that library's destructors run. A signal's handler may
    // call exit on a thread that holds `mutex`, so this does not take that.
    std::atexit([] {
      if (!instance || instance->process_ != getpid()) return;
      const std::scoped_lock lock(instance->serving_);
      instance->exiting_ = true;
    });
  }

  // If it fails, a later team may try again.
  void open(const std::string& interface) {
    service_.start();
    interface_ = interface;
    Worker* const opened = open_worker(interface, on_packet, this);
    const std::scoped_lock lock(mutex);
    worker = opened;
    service_.wake(Need::watch);
  }

  // Peers connect and drain while this process is in no call.
  Need serve() {
    const std::scoped_lock serving(serving_);
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || exiting_ || std::exchange(attended_, false)) return Need::watch;
    if (!worker) return Need::nothing;
    return worker->progress() ? Need::poll : Need::watch;
  }

  static void on_packet(void* context, Bytes packet, Endpoint* sender) {
    static_assert(sizeof(Envelope) <= Worker::kMostHeadBytes);
    Hub& hub = *static_cast<Hub*>(context);
    Envelope envelope;
    if (packet.size() < sizeof envelope) return;
    std::memcpy(&envelope, packet.data(), sizeof envelope);
    const auto found = hub.ports.find(envelope.to_port);
    Port* port = found == hub.ports.end() ? nullptr : found->second;
    if (port && (envelope.from < port->first_ ||
                 envelope.from >= port->first_ + std::ssize(port->links_))) {
      return;
    }
    try {
      if (envelope.kind != Envelope::Kind::question) {
        if (port) port->arrive(envelope, packet.subspan(sizeof envelope));
      } else if (sender) {
        // A port that is gone needs nothing more. The question says whom it was meant for.
        const Link* link = port ? &port->link(envelope.from) : nullptr;
        const Envelope answer{.kind = Envelope::Kind::answer,
                              .from = static_cast<int32_t>(envelope.number),
                              .to_port = envelope.from_port,
                              .number = link ? link->taken + link->early.size() : UINT64_MAX};
        hub.worker->send(*sender, bytes_of(answer), {}, nullptr, false);
      }
    } catch (const std::bad_alloc&) {  // it cannot pass through UCP
      if (port) port->out_of_memory_ = true;
    }
  }

  static inline Hub* instance = nullptr;
  std::string interface_;
  pid_t process_ = getpid();
  bool attended_ = false;
  std::mutex serving_;  // for `exiting_`; its thread takes no signal
  bool exiting_ = false;
  // Not one of the core's: either may be the thread that gets here, and a duty cannot add another.
  Service service_;
};

// While it lives, whichever thread drives the worker may fill the step's receives.
class Port::Posting {
 public:
  Posting(Port& port, const Signature& signature, Transfers sends, Transfers receives)
      : port_(port), receives_(receives) {
    const std::scoped_lock lock(port.hub_.mutex);
    for (const Transfer& each : sends) {
      port.link(each.peer).out = {true, {signature, each.whole}, each.extent};
    }
    for (const Transfer& each : receives) {
      port.link(each.peer).in = {true, {signature, each.whole}, each.extent};
    }
  }
  Posting(const Posting&) = delete;
  Posting& operator=(const Posting&) = delete;
  ~Posting() {
    const std::scoped_lock lock(port_.hub_.mutex);
    for (const Transfer& each : receives_) port_.link(each.peer).in.active = false;
  }

 private:
  Port& port_;
  Transfers receives_;
};

Port::Port(TeamContext& team, int first, int peers)
    : team_(team),
      hub_(Hub::of(team.settings.interface)),
      first_(first),
      links_(peers),
      window_(std::clamp(32 * kMiB / team.size, 128 * kKiB, 2 * kMiB)) {
  if (hub_.worker->address().size() > kMostAddressBytes) {
    fail(TUTTI_ERROR_SYSTEM, "UCX's address is too long; name fewer devices in UCX_NET_DEVICES");
  }
  const std::scoped_lock lock(hub_.mutex);
  hub_.ports[id_] = this;
}

Port::~Port() {
  const std::scoped_lock lock(hub_.mutex);
  hub_.ports.erase(id_);
}

Parcel Port::card() const { return {Parcel::of(id_).body + hub_.worker->address()}; }

void Port::introduce(int peer, const Parcel& card) {
  const std::scoped_lock lock(hub_.mutex);
  link(peer).port = card.as<uint64_t>();
  link(peer).endpoint = &hub_.worker->endpoint(card.body.substr(sizeof id_));
}

void Port::begin_call(const Signature& signature) {
  const std::scoped_lock lock(hub_.mutex);
  ++call_;
  signature_ = signature;
  for (const Link& each : links_) {
    if (!each.early.empty()) compare_call(each.early.begin()->second.envelope);
  }
}

// Ranks that differ may have chosen different algorithms, and so never look at each other's frames.
void Port::compare_call(const Envelope& envelope) {
  if (call_ == 0 || envelope.call != call_ || envelope.header.signature == signature_) return;
  if (!mismatch_) mismatch_ = {envelope.from, {signature_}, envelope.header};
}

void Port::tell(Link& link, Envelope::Kind kind, uint64_t number, Bytes body) {
  const bool frame = kind == Envelope::Kind::frame;
  if (frame && !link.outbox) link.outbox = std::make_shared<Outbox>();
  const Envelope envelope{kind, team_.rank, id_, link.port, number, call_, link.out.header};
  hub_.worker->send(*link.endpoint, bytes_of(envelope), body, frame ? link.outbox : nullptr,
                    kind == Envelope::Kind::question);
}

void Port::push(Link& link) {
  Flow& out = link.out;
  while (out.active && link.sent_cost - link.credit < window_ &&
         (!link.outbox || link.outbox->packets < kMostPacketsInUcp)) {
    const Extent body = out.rest.slice(0, Worker::kMostBodyBytes);
    tell(link, Envelope::Kind::frame, link.sent++, {body.data, body.bytes});
    link.sent_cost += body.bytes + kFrameCost;
    out.rest = out.rest.slice(body.bytes, SIZE_MAX);
    out.active = out.rest.bytes > 0;
  }
}

// False unless it is this frame's turn. Lengths come from this rank's own call, so a peer cannot
// cause a write past a buffer.
bool Port::take(Link& link, const Envelope& envelope, Bytes body) {
  Flow& in = link.in;
  if (!in.active || envelope.number != link.taken || mismatch_) return false;
  const Extent place = in.rest.slice(0, Worker::kMostBodyBytes);
  if (envelope.header != in.header || envelope.call != call_ || body.size() != place.bytes) {
    mismatch_ = {envelope.from, in.header, envelope.header};
    // That makes the sentence point to the call before, which left the frame or went without it.
    if (envelope.call != call_) mismatch_->sent.signature.protocol = 1;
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
void Port::pull(Link& link) {
  while (!link.early.empty()) {
    const Frame& first = link.early.begin()->second;
    if (!take(link, first.envelope, first.body)) break;
    link.early.erase(link.early.begin());
  }
  if (link.taken_cost - link.credited < window_ / 2) return;
  link.credited = link.taken_cost;
  tell(link, Envelope::Kind::credit, link.credited);
}

void Port::arrive(const Envelope& envelope, Bytes body) {
  Link& from = link(envelope.from);
  if (envelope.kind == Envelope::Kind::credit) {
    from.credit = std::max(from.credit, envelope.number);
  } else if (envelope.kind == Envelope::Kind::answer) {
    from.confirmed = std::max(from.confirmed, envelope.number);
    from.asking = false;
  } else if (!take(from, envelope, body)) {
    compare_call(envelope);
    from.early.emplace(envelope.number, Frame{envelope, {body.begin(), body.end()}});
  }
}

// Throws if there is no point in waiting for `peer`.
void Port::check(int peer) {
  if (mismatch_) {
    throw Mismatch(team_.rank, mismatch_->expected, mismatch_->peer, mismatch_->sent);
  }
  if (out_of_memory_) throw std::bad_alloc();
  const Endpoint& endpoint = *link(peer).endpoint;
  if (!endpoint.failure || Clock::now() - endpoint.failed_at < kTimeForNews) return;
  fail(TUTTI_ERROR_PEER,
       "rank {} cannot reach rank {} through UCX ({}); if that rank lives, check TUTTI_INTERFACE, "
       "the UCX_ variables and the firewall",
       team_.rank, peer, endpoint.failure);
}

// A send ends once UCP is rid of it, because after the call nobody may drive the worker for a
// while.
Port::Standing Port::advance(Transfers sends, Transfers receives) {
  const std::scoped_lock lock(hub_.mutex);
  for (const Transfer& each : sends) push(link(each.peer));
  for (const Transfer& each : receives) pull(link(each.peer));
  const auto look = [&] {
    Standing standing;
    const auto waits = [&](int peer, uint64_t left) {
      if (standing.awaited < 0) standing.awaited = peer;
      standing.left += left;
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
    return standing;
  };
  if (look().awaited < 0) return {};
  hub_.progress();
  for (const Transfer& each : receives) pull(link(each.peer));
  const Standing standing = look();
  if (standing.awaited >= 0) check(standing.awaited);
  return standing;
}

// The deadline starts again whenever something moves.
Task Port::step(Signature signature, Transfers sends, Transfers receives) {
  const Posting posting(*this, signature, sends, receives);
  for (Standing now = advance(sends, receives); now.awaited >= 0;) {
    const Standing before = now;
    co_await until(before.awaited, [&] {
      now = advance(sends, receives);
      return now != before;
    });
  }
}

Task Port::peek(int peer, Header& header) {
  co_await until(peer, [&] {
    const std::scoped_lock lock(hub_.mutex);
    const Link& from = link(peer);
    if (!from.early.contains(from.taken)) hub_.progress();
    const auto next = from.early.find(from.taken);
    if (next == from.early.end()) {
      check(peer);
      return false;
    }
    header = next->second.envelope.header;
    return true;
  });
}

// UCP's flush promises nothing about the far end of an active message, so this asks.
bool Port::has_drained(int peer) {
  const std::scoped_lock lock(hub_.mutex);
  Link& to = link(peer);
  if (to.confirmed >= to.sent || to.endpoint->failure) return true;
  if (!std::exchange(to.asking, true)) tell(to, Envelope::Kind::question, peer);
  hub_.progress();
  return false;
}

Task Port::drain() {
  const int end = first_ + static_cast<int>(links_.size());
  for (int peer = first_; peer < end; ++peer) has_drained(peer);  // all are asked at once
  for (int peer = first_; peer < end; ++peer) {
    Patience patience;
    co_await until(peer, [&] {
      return has_drained(peer) || (patience.due() && team_.control.has_left(peer));
    });
    const std::scoped_lock lock(hub_.mutex);
    link(peer).confirmed = link(peer).sent;
  }
}

}  // namespace tutti::ucx
