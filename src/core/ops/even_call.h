// The common call: blocks of one size, no further step, and nothing wrong. It is read in a fraction
// of a Call's time, and needs no extent for each rank.
#pragma once

#include "core/ops/args.h"
#include "core/ops/shapes.h"

namespace tutti {

// What such a call and an UnevenCall both have, as in a Call.
struct ShortCall {
  // So that no product of a count, a type's size and a team's overflows.
  static constexpr uint64_t kMaxCount = kMaxBytes / 8 / TUTTI_MOST_RANKS;

  SelectionKey key;
  Signature signature;
  uint64_t bytes;
  uint64_t longest;
  const void* input;
  const void* output;
};

struct EvenCall : ShortCall {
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

  Blocks sends;
  Blocks receives;
};

inline bool is_plain(const tutti_call_t& given) {
  return given.flags == 0 && !given.norm && !given.input_scale &&
         !name_of(given.input.memory).empty() && !name_of(given.output.memory).empty();
}

inline bool is_plain_op(tutti_op_t op, tutti_type_t type) {
  return !name_of(op).empty() && op != TUTTI_SCALED_SUM && contains(ops_of(type), op);
}

// For an `even` that is new. False for any other call, which read_call then reads or refuses.
bool read_short_call(const tutti_call_t& given, int rank, int size, EvenCall& even);

// Gives what read_call would have.
template <std::derived_from<ShortCall> Read>
void expand(const Read& read, int size, Call& call) {
  forget_steps(call);
  call.key = read.key;
  call.bytes = read.bytes;
  call.longest = read.longest;
  call.input = read.input;
  call.output = read.output;
  Exchange& exchange = call.exchange;
  exchange.signature = read.signature;
  exchange.reduction = read.key.reduction;
  exchange.sends.resize(size);
  exchange.receives.resize(size);
  for (int rank = 0; rank < size; ++rank) {
    exchange.sends[rank] = read.send(rank);
    exchange.receives[rank] = read.receive(rank);
  }
}

}  // namespace tutti
