// The common call: blocks of one size, no further step, and nothing wrong. It is read in a fraction
// of a Call's time, and needs no extent for each rank. So is a gatherv or scatterv with its blocks
// in order.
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

// What an EvenCall of a gatherv or scatterv always is. Its `sends` and `receives` are not set.
struct UnevenCall : EvenCall {
  // On the root.
  Extent block(int rank) const {
    const size_t element = kTypeSizes[signature.type];
    const size_t length = divided->counts[rank] * element;
    if (length == 0) return {};
    return {static_cast<std::byte*>(divided->data) + divided->displacements[rank] * element,
            length};
  }

  const tutti_buffer_t* divided;  // the root's output or input
  Extent own;                     // the other one; in place, the root's block
};

// For an `uneven` that is new. False for any other call, which read_call then reads or refuses.
bool read_uneven_call(const tutti_call_t& given, int rank, int size, UnevenCall& uneven);
// For an `even` that is new. Likewise.
bool read_even_call(const tutti_call_t& given, int rank, int size, EvenCall& even);
// Gives what read_call would have.
void expand(const EvenCall& even, int size, Call& call);

}  // namespace tutti
