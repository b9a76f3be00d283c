// NCCL compares nothing, and after an abort its kernels pass garbage on. So behind each of its
// collectives every rank shows the others what it called, unless it has failed.
//
// The table for that is in the peers' device memory where all can reach it, else in pinned memory
// on one host, and else an allreduce fills it.
#pragma once

#include "core/transport/epilogue.h"
#include "tl/nccl/communicator.h"

namespace tutti::nccl {

class CallCheck {
 public:
  explicit CallCheck(const TeamView& team) : team_(team) {}

  // Collective. Throws SetUpFailed.
  Task open();

  // Around the call's own work. Counts that only pairs share are compared first too where that is
  // cheap, since NCCL would hang on most that differ.
  void ahead(const Exchange& exchange, const Launch& launch);
  void behind(const Handle& nccl, const Exchange& exchange, const Launch& launch);

 private:
  size_t half_words() const { return size_t{RankCheck::kWords} * team_.info.size; }
  size_t table_bytes() const { return 2 * half_words() * sizeof(uint64_t); }
  Task clear(void* on_device, size_t bytes);
  Task use_peers_memory();
  Task try_out();
  Task use_pinned_memory();
  void choose_weight(const Exchange& exchange, const Launch& launch);
  RankCheck check_of(const Exchange& exchange, const Launch& launch) const;

  const TeamView& team_;
  RankCheck common_{};
  uint32_t calls_ = 0;
  uint16_t weight_ = 0;        // of the call that is being queued
  std::shared_ptr<void> own_;  // the state, and a table for the allreduce
  std::unique_ptr<PeerMemory> peers_;
  Mapping shared_;
  HostRegistration pin_;
};

}  // namespace tutti::nccl
