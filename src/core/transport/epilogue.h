// A one-block kernel behind work that cannot tell later kernels or the caller that it has failed:
// NCCL's, the copy engine's or the host's. If the team has failed, it stops the team's later
// kernels and fills the work's outputs with ones. It can also compare the ranks' calls.
#pragma once

#include <span>

#include "core/fault/device_status.h"
#include "core/ops/exchange.h"

namespace tutti {

struct TeamView;

// A comparison of the ranks' calls, through a table with a record for each rank.
struct RankCheck {
  // A record is a signature, a balance and the time that the call took, in pieces of 32 bits, one
  // to a word of the table.
  static constexpr int kSignatureWords = sizeof(Signature) / sizeof(uint32_t);
  static constexpr int kTicksWord = kSignatureWords + 2;
  static constexpr int kWords = kTicksWord + 1;

  // In device memory, zeroed at first.
  struct State {
    uint64_t rounds;      // the checks so far
    uint64_t failed;      // one of DeviceStatus::failed_words
    uint64_t clean_at;    // the GPU's time at which the abort word was last found clear
    uint64_t started_at;  // and at which the latest timed call began
  };
  State* state;
  // The work before it goes wrong only some time after the abort word is set. So, with a state, a
  // look across PCIe holds for so many nanoseconds. 0 where any other failure may have come
  // between.
  uint32_t look_lasts;

  int rank;
  int size;
  bool posts;
  bool compares;
  bool balances;  // the ranks' balances have to add up to 0
  uint32_t record[kWords];

  // A call is timed from a kernel before it, which `starts` and does nothing else. It then stands
  // for so many calls; 0 where it is not timed.
  bool starts;
  uint8_t collective;
  uint16_t weight;
  uint64_t number;

  // This rank reads `table`, in two halves that alternate, and posts to so many `copies` of it.
  // With none, an allreduce fills the first half between `posts` and `compares`.
  uint64_t* table;
  int copy_count;
  uint64_t* copies[kMaxGpuRanks];
};

// The kernel's parameter.
struct Epilogue {
  static constexpr int kMaxOutputs = 16;

  DeviceStatus* device_status;
  RankCheck check;
  // Of ranks whose hosts release each other's streams: one of them has failed. The kernel then
  // waits until this rank's host has heard why.
  uint64_t* alarm;
  int count;
  Extent outputs[kMaxOutputs];
};

// Queues one, or more where `outputs` lie apart. They are in the GPU's reach.
void queue_epilogue(const TeamView& team, tutti_stream_t stream,
                    std::span<const Extent> outputs = {}, const RankCheck& check = {});
// For all that `exchange` would have received.
void queue_epilogue(const TeamView& team, tutti_stream_t stream, const Exchange& exchange,
                    const RankCheck& check = {}, uint64_t* alarm = nullptr);

}  // namespace tutti
