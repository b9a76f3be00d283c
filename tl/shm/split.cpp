// An allreduce as a reduce_scatter and an allgather: each rank reduces one share of the vector.
#include "tl/shm/channel.h"

namespace tutti::shm {

Task split_allreduce(Channel& channel, const Exchange& exchange) {
  auto& fifos = static_cast<ShmChannel&>(channel);
  Exchange& step = fifos.scratch();
  step = exchange;
  // A chunk at a time, so that a share is still in the cache when it is sent on.
  const size_t chunk = fifos.size() * fifos.piece_bytes();
  for (size_t at = 0; at == 0 || at < exchange.sends[0].bytes; at += chunk) {
    const Extent input = exchange.sends[0].slice(at, chunk);
    const Extent output = exchange.receives[0].slice(at, chunk);
    const size_t share = round_up(divide_up(input.bytes, fifos.size()), kCacheLine);
    const Extent own = output.slice(fifos.rank() * share, share);

    step.reduction = exchange.reduction;
    for (int peer = 0; peer < fifos.size(); ++peer) {
      step.sends[peer] = input.slice(peer * share, share);
      step.receives[peer] = own;
    }
    co_await fifos.run(step, exchange.receives[0].bytes);

    step.reduction.reset();
    step.continues = true;
    for (int peer = 0; peer < fifos.size(); ++peer) {
      step.sends[peer] = own;
      step.receives[peer] = output.slice(peer * share, share);
    }
    co_await fifos.run(step, exchange.receives[0].bytes);
  }
}

}  // namespace tutti::shm
