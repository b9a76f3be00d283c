// An allreduce as a reduce_scatter and an allgather, and a reduce as one and a gather: each rank
// reduces one share of the vector.
#include "tl/shm/channel.h"

namespace tutti::shm {

Task reduce_by_shares(Channel& channel, const Exchange& exchange) {
  auto& fifos = static_cast<ShmChannel&>(channel);
  const int rank = fifos.rank();
  const int root = exchange.signature.root;
  const auto has_output = [&](int each) {
    return exchange.signature.collective == TUTTI_ALLREDUCE || each == root;
  };
  Exchange& step = fifos.scratch();
  step = exchange;
  // A chunk at a time, so that a share is still in the cache when it is sent on.
  const size_t chunk = fifos.size() * fifos.piece_bytes();
  for (size_t at = 0; at == 0 || at < exchange.sends[root].bytes; at += chunk) {
    const Extent input = exchange.sends[root].slice(at, chunk);
    const Extent output = exchange.receives[root].slice(at, chunk);
    const size_t share = round_up(divide_up(input.bytes, fifos.size()), kCacheLine);
    const Extent own = has_output(rank) ? output.slice(rank * share, share)
                                        : fifos.spare(input.slice(rank * share, share).bytes);

    step.reduction = exchange.reduction;
    for (int peer = 0; peer < fifos.size(); ++peer) {
      step.sends[peer] = input.slice(peer * share, share);
      step.receives[peer] = own;
    }
    co_await fifos.run(step, exchange.receives[root].bytes);

    step.reduction.reset();
    step.continues = true;
    for (int peer = 0; peer < fifos.size(); ++peer) {
      step.sends[peer] = has_output(peer) ? own : Extent{};
      step.receives[peer] = output.slice(peer * share, share);
    }
    co_await fifos.run(step, exchange.receives[root].bytes);
  }
}

}  // namespace tutti::shm
