// One copy in place of two: each rank reads its blocks from its peers' own buffers.
//
// The system may forbid that, and in place a block would be overwritten before it is read. Then all
// ranks use the FIFOs.
#include <sys/uio.h>

#include "support/resources.h"
#include "tl/shm/channel.h"

namespace tutti::shm {
namespace {

// If a call fails, its peers learn of it before the caller can change what they are reading.
struct FailureGuard {
  std::atomic_ref<uint16_t> has_given_up;
  bool kept = false;

  ~FailureGuard() {
    if (!kept) has_given_up.exchange(1);
  }
};

bool overwrites_a_send(const Exchange& exchange, int rank) {
  return std::ranges::any_of(exchange.receives, [&](const Extent& each) {
    return each.bytes > 0 && &each != &exchange.receives[rank] &&
           std::ranges::count(exchange.sends, each) > 0;
  });
}

bool read_process(int64_t process, void* from, Extent to) {
  for (size_t at = 0; at < to.bytes;) {
    const iovec here{to.data + at, to.bytes - at};
    const iovec there{static_cast<std::byte*>(from) + at, to.bytes - at};
    const ssize_t bytes = process_vm_readv(static_cast<pid_t>(process), &here, 1, &there, 1, 0);
    if (bytes <= 0) return false;
    at += bytes;
  }
  return true;
}

bool read_from(ShmChannel& fifos, int peer, Extent to) {
  const Offer& offer = fifos.offers().received[peer];
  Offer echo;
  const bool is_peer = fifos.offers().knows_peers ||
                       (read_process(offer.process, offer.self, extent_of(echo)) && echo == offer);
  return is_peer && offer.extent.bytes == to.bytes &&
         read_process(offer.process, offer.extent.data, to) && fifos.has_given_up(peer).load() == 0;
}

// Sends each peer its offer, or none. Meanwhile it copies a half of this rank's own block.
Task swap_offers(ShmChannel& fifos, const Exchange& exchange, bool offers_any, int half) {
  Offers& offers = fifos.offers();
  Exchange& step = fifos.scratch();
  step = exchange;
  step.continues = half > 0;
  for (int peer = 0; peer < fifos.size(); ++peer) {
    step.sends[peer] = extent_of(offers.made[peer]);
    step.receives[peer] = extent_of(offers.received[peer]);
    if (!offers_any) offers.made[peer].process = 0;
  }
  const int own = fifos.rank();
  const size_t bytes = round_up(divide_up(exchange.receives[own].bytes, 2), kCacheLine);
  step.sends[own] = exchange.sends[own].slice(half * bytes, bytes);
  step.receives[own] = exchange.receives[own].slice(half * bytes, bytes);
  offers.received[own] = offers.made[own];
  return fifos.run(step, 0);
}

bool all_stand(const Offers& offers) {
  return std::ranges::count(offers.received, 0, &Offer::process) == 0;
}

}  // namespace

// The second swap tells each rank that the others are done with its buffer, and how that went.
Task read_directly(Channel& channel, const Exchange& exchange) {
  auto& fifos = static_cast<ShmChannel&>(channel);
  Offers& offers = fifos.offers();
  FailureGuard guard{fifos.has_given_up(fifos.rank())};
  if (!offers.read_has_failed) {
    for (int peer = 0; peer < fifos.size(); ++peer) {
      offers.made[peer] = {offers.process, offers.nonce, &offers.made[peer], exchange.sends[peer]};
    }
    const bool may_be_read = !overwrites_a_send(exchange, fifos.rank());
    co_await swap_offers(fifos, exchange, may_be_read, 0);
  }
  if (all_stand(offers)) {
    bool has_read = !has_system_call_filter();
    for (int distance = 1; has_read && distance < fifos.size(); ++distance) {
      const int peer = (fifos.rank() + distance) % fifos.size();
      has_read = read_from(fifos, peer, exchange.receives[peer]);
    }
    co_await swap_offers(fifos, exchange, has_read, 1);
    offers.knows_peers = true;
    offers.read_has_failed = !all_stand(offers);
    if (offers.read_has_failed && offers.log) {
      offers.log->write(
          LogLevel::info,
          "shm/direct runs as shm/pairwise from now on, as a rank may not read a "
          "peer's memory; see kernel.yama.ptrace_scope, and Seccomp in /proc/self/status");
    }
  }
  if (!all_stand(offers)) {
    co_await fifos.run(exchange);
  }
  guard.kept = true;
}

}  // namespace tutti::shm
