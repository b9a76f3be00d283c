// Host memory on one node, through shared segments.
#include "core/transport/host_staging_p2p.h"
#include "tl/list.h"
#include "tl/shm/channel.h"

namespace tutti {
namespace {

std::string one_node(const TeamFacts& facts) {
  return facts.nodes == 1 ? "" : "the ranks are on several nodes";
}

constexpr Algorithm kShmAlgorithms[] = {
    {.traits =
         {.name = "pairwise", .collectives = kAllRouted, .memories = kHostMemory, .tune = "50"},
     .open = shm::open_channel,
     .run = shm::pairwise,
     .run_ahead = shm::run_ahead,
     .run_short = shm::run_short,
     .run_uneven = shm::run_uneven,
     .make_p2p = [](const TeamView& team) { return make_staged_p2p(team, shm::open_host_p2p); }},
    {.traits =
         {.name = "split",
          .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE),
          .memories = kHostMemory,
          .tune = "allreduce:4k-inf:[3-inf]:55#allreduce:32k-inf:[2]:55#reduce:32k-inf:[3-inf]:55"},
     .open = shm::open_channel,
     .run = shm::reduce_by_shares},
    // It wins where a rank has so many different bytes for its peers that the FIFOs leave the
    // caches.
    {.traits = {.name = "direct",
                .collectives = kAllCollectives & ~kReductions & ~set_of(TUTTI_BARRIER),
                .memories = kHostMemory,
                .tune = "alltoall:[3-16]:1216k-6M:55#scatter:[3-16]:4M-inf:55"},
     .open = shm::open_channel,
     .run = shm::read_directly},
};

}  // namespace

Transport shm_transport() {
  return {.name = "shm",
          .numbered = "pairwise,split,direct",
          .needs = one_node,
          .algorithms = kShmAlgorithms};
}

}  // namespace tutti
