// The common call with a count for each rank: it has displacements too, its output's blocks are in
// order, and nothing is wrong. Like an EvenCall, it is read in a fraction of a Call's time.
#pragma once

#include "core/ops/even_call.h"

namespace tutti {

struct UnevenBlocks {
  const tutti_buffer_t* divided = nullptr;  // or null, where `whole` is each rank's block
  Extent whole;
  int only = -1;  // the one rank that has a block, or -1

  Extent of(int rank) const {
    if (only >= 0 && rank != only) return {};
    if (!divided) return whole;
    const size_t element = kTypeSizes[divided->type];
    const size_t length = divided->counts[rank] * element;
    if (length == 0) return {};
    return {static_cast<std::byte*>(divided->data) + divided->displacements[rank] * element,
            length};
  }
};

struct UnevenCall : ShortCall {
  // As in an Exchange.
  Extent send(int rank) const { return sends.of(rank); }
  Extent receive(int rank) const { return receives.of(rank); }

  UnevenBlocks sends;
  UnevenBlocks receives;
  bool takes_less;  // as in a Call
};

// What a rank sends each peer ahead of an alltoallv in a team that `takes_less`.
struct LengthBallot {
  // A rank on host memory sends a block of up to so many bytes whatever the vote's outcome, and so
  // need not wait for that.
  static constexpr size_t kMaxEagerBytes = 4 * kKiB;

  uint64_t kinds : 8;   // its ballot in the vote on the kind of memory
  uint64_t bytes : 56;  // that it has for this peer
};

// As for an EvenCall.
bool read_short_call(const tutti_call_t& given, int rank, int size, UnevenCall& uneven);

}  // namespace tutti
