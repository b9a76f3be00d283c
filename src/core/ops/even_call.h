// The common call: blocks of one size, no further step, and nothing wrong. It is read in a fraction
// of a Call's time, and needs no extent for each rank.
#pragma once

#include "core/ops/args.h"

namespace tutti {

struct EvenCall {
  struct Blocks {
    std::byte* first;  // null where this rank has none
    size_t stride;     // from one rank's block to the next
    int only;          // the one rank that has a block, or -1

    Extent of(int rank, size_t block) const {
      return first && (only < 0 || rank == only) ? Extent{first + rank * stride, block} : Extent{};
    }
  };

  // As in an Exchange.
  Extent send(int rank) const { return sends.of(rank, longest); }
  Extent receive(int rank) const { return receives.of(rank, longest); }

  // As in a Call.
  SelectionKey key;
  Signature signature;
  uint64_t bytes;
  uint64_t longest;
  const void* input;
  const void* output;
  Blocks sends;
  Blocks receives;
};

// For an `even` that is new. False for any other call, which read_call then reads or refuses.
bool read_even_call(const tutti_call_t& given, int rank, int size, EvenCall& even);
// Gives what read_call would have.
void expand(const EvenCall& even, int size, Call& call);

}  // namespace tutti
