// How the ranks of a team that mixes memory kinds agree on the kind of each call.
//
// A vote would double the time of a short call on the host. So while no rank has had device memory
// of late, most short calls run on the host unasked. A rank that does have it then stages its own
// buffers, and says so at the next vote.
#pragma once

#include "core/enqueue/launch_turn.h"
#include "core/enqueue/request.h"
#include "core/route/selector.h"
#include "core/transport/host_staging.h"

namespace tutti {

// For one call after another, in the team's order.
class MemoryTypeVote {
 public:
  MemoryTypeVote(TeamState& team, Routes& routes, Selector& selector);

  // The same on all ranks.
  bool is_due(const SelectionKey& key, size_t longest, uint64_t number) const {
    if (contains(kOpenEnded, key.collective)) return true;
    return longest > 0 && !key.runs_ahead &&
           (votes_owed_ > 0 || number >= last_vote_ + kCallsBetweenVotes ||
            longest > longest_unasked_);
  }
  // What a call asks for if there is no vote. The ranks of a bcast may differ in its size.
  static SelectionKey on_host(const SelectionKey& key) {
    return {.collective = key.collective,
            .memory = TUTTI_MEMORY_HOST,
            .size = key.runs_ahead && key.collective == TUTTI_BCAST ? 0 : key.size,
            .reduction = key.reduction,
            .runs_ahead = key.runs_ahead};
  }

  // These are collective, and need the host's channels for themselves.
  // Makes the call's key what all ranks' buffers together ask for.
  Task vote(CollOp& coll);
  // Gives `turn` its place, and waits until it has come.
  Task wait_for_turn(const Signature& call, LaunchTurn& turn);
  // Runs an exchange on the memory of GPU `ordinal`, which had no vote, on a channel of the host's.
  Task run_unasked(int ordinal, RunOnHost run, Channel& channel, const Exchange& exchange);

  // The two ends of a vote, for a caller who ors all ranks' ballots by itself.
  uint8_t take_ballot(const SelectionKey& key);
  void settle(SelectionKey& key, uint64_t number, uint8_t kinds);
  // Whether this rank's next ballot tells of that, beside its kind of memory.
  bool has_staged() const { return has_staged_; }
  static bool is_all_on_host(uint8_t kinds) { return (kinds & kDeviceMemory) == 0; }

  void free_stage() { stage_.reset(); }

 private:
  static constexpr int kVotesAfterDeviceMemory = 256;
  static constexpr uint64_t kCallsBetweenVotes = 64;

  Task swap_ballots(const Signature& call, Extent ballot, ReduceSpec merge);

  TeamState& team_;
  Routes& routes_;
  Selector& selector_;
  size_t longest_unasked_;
  int votes_owed_ = 16;     // so that a program on GPUs is quick from its start
  uint64_t last_vote_ = 0;  // its call's number
  bool has_staged_ = false;
  std::unique_ptr<Channel> stage_;
  HostChannel* own_channel_ = nullptr;
  Exchange ballots_;
};

}  // namespace tutti
