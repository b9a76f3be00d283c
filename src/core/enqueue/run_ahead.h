// Rooted calls in a team with TUTTI_TEAM_RUN_AHEAD, where a rank waits only for data that it needs.
//
// In a team that also mixes memory, which is MPI's, two more things hold. Such a call can have no
// vote, so it runs on the host, and a rank that has device memory stages it alone. And a receive
// may be longer than its send, in a bcast or an open-ended call. So there the senders first say how
// much they have, and only then can a rank tell whether the call is short.
#pragma once

#include <vector>

#include "core/enqueue/memory_type_vote.h"
#include "core/ops/uneven_call.h"

namespace tutti {

// For one call after another, in the team's order.
class RunAhead {
 public:
  RunAhead(TeamState& team, MemoryTypeVote& vote);

  // Whether a call with no longer extent runs ahead as it is, if it is on the host.
  bool suits(tutti_collective_t collective, size_t longest) const {
    if (!contains(collectives_, collective)) return false;
    if (contains(kOpenEnded, collective)) return !takes_less_;
    return longest <= (contains(kOneVector, collective) ? kLongest : longest_block_);
  }
  // Whether it may yet, which `settle` finds out.
  bool needs_lengths(const SelectionKey& key) const {
    return takes_less_ && !key.runs_ahead &&
           contains(set_of(TUTTI_BCAST, TUTTI_GATHERV, TUTTI_SCATTERV), key.collective);
  }
  // Whether a gatherv or scatterv with no longer extent follows its lengths in one slice.
  bool fits_a_slice(size_t longest) const { return longest <= longest_block_; }
  // What an alltoallv's vote asks for.
  SelectionKey key_of_ballots() const {
    return {TUTTI_ALLTOALL, TUTTI_MEMORY_HOST, size_ * sizeof(LengthBallot)};
  }
  // Whether a call's count may differ between the ranks.
  bool has_own_count(const SelectionKey& key) const {
    return takes_less_ && key.collective == TUTTI_BCAST;
  }

  // For each call as it starts: what to mix into its digest. Ranks that do not meet could pair the
  // wrong two calls, so one that may run ahead gets its place among those on the host.
  uint64_t next_mark(const SelectionKey& key) {
    if (takes_less_ || key.memory == TUTTI_MEMORY_HOST) ++calls_;
    return key.runs_ahead || needs_lengths(key) ? calls_ : 0;
  }
  // What that will give a call that runs ahead.
  uint64_t coming_mark() const { return calls_ + 1; }

  // For a call on host memory that suits, by its `route`.
  static Task run(CollOp& coll);
  // For any call of those two kinds, with no other under way. It runs it by `route`, or clears
  // `has_run`: then all ranks have to wait in it anyway, and go on to a vote.
  Task settle(CollOp& coll, const Route& route, bool& has_run);
  // An alltoallv's vote, by an alltoall's `route`. Each ballot also has what its rank sends.
  Task vote_with_lengths(CollOp& coll, const Route& route);
  // Behind that, where the route has `run_uneven` and is an alltoallv's on the host too. Runs the
  // call if the vote has found it there, and otherwise drops the blocks that did not wait for it.
  Task run_behind_ballots(const Call& call, const Route& route);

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
  bool takes_less_;
  size_t longest_block_;
  uint64_t calls_ = 0;
  Exchange step_;
  std::vector<uint64_t> lengths_;      // by peer
  std::vector<LengthBallot> ballots_;  // from each peer, and then to each
  std::vector<std::byte> dropped_;
};

}  // namespace tutti
