// Moves a blocking call's data from GPU to GPU, through a UCX with CUDA support: a rank copies what
// it sends into slots on its GPU and lends those, and its peers pull from there into their outputs.
//
// Such a UCX calls CUDA, which may wait for the GPU. So it has a worker of its own, which no thread
// that a stream waits for ever drives. Any rank may have the call on a stream, so the ranks vote on
// each call, through the host, and otherwise all stage it.
#pragma once

#include "tl/ucx/channel.h"

namespace tutti::ucx {

class GpuDirect {
 public:
  // Touches no GPU before a call needs it.
  GpuDirect(const TeamView& team, TeamPeers& host);
  ~GpuDirect();

  // Each call on device memory begins with one of these, and only a blocking one with the first.
  // Unless it `has_run`, stage it.
  Task try_run(const Exchange& exchange, bool& has_run);
  Task decline(const Signature& call);

  Task close();
  std::string statistics() const;

 private:
  enum class Vote : uint8_t { never, not_now, yes };  // the least wins
  struct Connection;
  using Step = std::function<OobMessage()>;

  bool is_put_to_the_vote(const Signature& call) const;
  Vote best_vote();
  bool suits_slots(const Exchange& exchange) const;
  Task vote(const Signature& call, Vote& outcome);
  Task agree_on(const Signature& call, const Step& step, OobMessage& outcome);
  Task open(const Signature& call, const std::shared_ptr<void>& hold);
  void fill_slots(const Exchange& exchange, size_t round);
  Task copy_behind_pulls(Transfers receives, Extent to, const std::byte* from);
  Task run_pairwise(const Exchange& exchange);
  Task run_by_doubling(const Exchange& exchange);
  Task vote_and_run(const Exchange& exchange, const std::shared_ptr<void>& hold, bool& has_run);

  const TeamView& team_;
  TeamPeers& host_;
  bool is_disabled_;                                 // the same on all ranks, from call to call
  std::shared_ptr<Connection> connection_;           // once all ranks have one
  std::array<std::vector<std::byte*>, 2> in_slots_;  // by peer, for even and odd rounds
  uint64_t calls_ = 0;
};

}  // namespace tutti::ucx
