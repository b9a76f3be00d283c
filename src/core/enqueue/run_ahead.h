// Rooted calls in a team with TUTTI_TEAM_RUN_AHEAD, where a rank waits only for data that it needs.
//
// In a team that also mixes memory, which is MPI's, two more things hold. Such a call can have no
// vote, so it runs on the host, and a rank that has device memory stages it alone. And a receive
// may be longer than its send, in a bcast, gatherv or scatterv. So there no rank can tell by itself
// whether the call is short, and the senders first say how much they have.
#pragma once

#include <vector>

#include "core/enqueue/memory_type_vote.h"

namespace tutti {

// For one call after another, in the team's order.
class RunAhead {
 public:
  RunAhead(TeamState& team, MemoryTypeVote& vote, bool mixes_memory);

  // Whether the call runs ahead as it is, if it is on the host.
  bool suits(const Call& call) const {
    const tutti_collective_t collective = call.key.collective;
    if (!contains(collectives_, collective)) return false;
    if (contains(kOpenEnded, collective)) return !call.takes_less;
    return call.longest <= (contains(kOneVector, collective) ? kLongest : longest_block_);
  }
  // Whether it may yet, which `settle` finds out.
  static bool needs_lengths(const Call& call) {
    return call.takes_less && !call.key.runs_ahead &&
           contains(set_of(TUTTI_BCAST, TUTTI_GATHERV, TUTTI_SCATTERV), call.key.collective);
  }

  // For each call as it starts; gives what all ranks' have in common. Ranks that do not meet could
  // pair the wrong two calls, so one that may run ahead gets its place among the host's in its
  // digest.
  Signature mark(CollOp& coll) {
    Call& call = coll.call;
    Signature common = call.exchange.signature;
    if (collectives_ == 0) return common;
    if (call.takes_less || call.key.memory == TUTTI_MEMORY_HOST) ++calls_;
    common.digest ^= coll.mark;
    coll.mark = call.key.runs_ahead || needs_lengths(call) ? calls_ : 0;
    call.exchange.signature.digest = common.digest ^ coll.mark;
    if (call.takes_less && common.collective == TUTTI_BCAST) common.count = 0;
    return common;
  }

  // For a call on host memory that suits, by its `route`.
  static Task run(CollOp& coll);
  // For any call of those two kinds, with no other under way. It runs it by `route`, or clears
  // `has_run`: then all ranks have to wait in it anyway, and go on to a vote.
  Task settle(CollOp& coll, const Route& route, bool& has_run);

 private:
  // Open MPI's greatest eager limit, which is that of TCP.
  static constexpr size_t kLongest = 64 * kKiB;

  Task run_on_any_memory(const CollOp& coll, const Route& route, const Exchange& exchange);
  Task settle_bcast(CollOp& coll, const Route& route, bool& has_run);
  Task swap_lengths(CollOp& coll, const Route& route, bool& all_wait);
  Task run_in_slices(const CollOp& coll, const Route& route);
  void begin_step(const Exchange& whole, bool continues);

  int rank_;
  int size_;
  MemoryTypeVote& vote_;
  EnumSet collectives_;
  size_t longest_block_;
  uint64_t calls_ = 0;
  Exchange step_;
  std::vector<uint64_t> lengths_;  // by peer
};

}  // namespace tutti
