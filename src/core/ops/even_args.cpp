// Reads the common call, with code for each collective. All that it does not take goes to args.cpp,
// which also says what is wrong; a test holds the two to the same result.
#include <utility>

#include "core/ops/args.h"
#include "core/ops/shapes.h"

namespace tutti {
namespace {

// So that no product of a count, a type's size and a team's overflows.
constexpr uint64_t kMaxCount = kMaxBytes / 8 / TUTTI_MOST_RANKS;

struct Blocks {
  std::byte* first = nullptr;
  size_t stride = 0;  // from one rank's block to the next
  size_t bytes = 0;   // in each
  uint64_t count = 0;
  tutti_type_t type{};

  Extent operator[](size_t rank) const { return {first + rank * stride, bytes}; }
};

// Not inline: behind so many checks g++ would take it for rare, and make it short but slow.
template <tutti_collective_t kCollective>
[[gnu::noinline, gnu::flatten]] void write_call(const tutti_call_t& given, const Blocks& input,
                                                const Blocks& output, int size, Call& call) {
  constexpr Flow kFlow = kShapes[kCollective].flow;
  constexpr bool kReduces = contains(kReductions, kCollective);
  const int root = kFlow == Flow::all ? 0 : given.root;
  const Blocks& used = input.bytes > 0 ? input : output;
  begin_reading(kCollective, call);
  Exchange& exchange = call.exchange;
  exchange.sends.resize(size);
  exchange.receives.resize(size);
  for (int rank = 0; rank < size; ++rank) {
    exchange.sends[rank] = kFlow != Flow::to_root || rank == root ? input[rank] : Extent{};
    exchange.receives[rank] = kFlow != Flow::from_root || rank == root ? output[rank] : Extent{};
  }
  if (kReduces) {
    const ReduceSpec reduction{used.type, given.op, given.scale};
    call.key.reduction = reduction;
    exchange.reduction = reduction;
  }
  exchange.signature = {.count = used.count,
                        .root = static_cast<int16_t>(root),
                        .collective = kCollective,
                        .type = static_cast<uint8_t>(used.type),
                        .op = static_cast<uint8_t>(kReduces ? given.op : 0)};
  call.key.size = contains(kSizedByAllBlocks, kCollective) ? used.bytes * size : used.bytes;
  call.longest = used.bytes;
}

template <tutti_collective_t kCollective>
[[gnu::noinline]] bool read_even(const tutti_call_t& given, int rank, int size, Call& call) {
  constexpr Shape kShape = kShapes[kCollective];
  constexpr bool kReduces = contains(kReductions, kCollective);
  const int root = kShape.flow == Flow::all ? 0 : given.root;
  if (root < 0 || root >= size) return false;
  const bool sends = kShape.flow != Flow::from_root || rank == root;
  const bool receives = kShape.flow != Flow::to_root || rank == root;
  const bool reads_input = sends && !is_in_place(given.input);
  const bool reads_output = receives && !is_in_place(given.output);
  if (!reads_input && !reads_output) return false;

  const auto blocks_in = [&](Split split) -> uint64_t { return split == Split::even ? size : 1; };
  const bool by_input = reads_input && (!reads_output || kShape.output != Split::whole);
  const tutti_buffer_t& first = by_input ? given.input : given.output;
  const tutti_type_t type = first.type;
  if (name_of(type).empty() || static_cast<uint64_t>(first.count) - 1 >= kMaxCount) return false;
  if (kReduces && (name_of(given.op).empty() || given.op == TUTTI_SCALED_SUM ||
                   !contains(ops_of(type), given.op)))
    return false;
  const bool is_divided = (by_input ? kShape.input : kShape.output) == Split::even;
  const uint64_t count = is_divided ? first.count / size : first.count;
  const size_t block = count * kTypeSizes[type];

  const auto fits = [&](const tutti_buffer_t& buffer, Split split) {
    return buffer.data && !buffer.counts && !buffer.displacements && buffer.type == type &&
           std::cmp_equal(buffer.count, count * blocks_in(split));
  };
  const auto blocks_of = [&](const tutti_buffer_t& buffer, Split split) {
    return Blocks{static_cast<std::byte*>(buffer.data), split == Split::even ? block : 0, block,
                  count, type};
  };
  if ((reads_input && !fits(given.input, kShape.input)) ||
      (reads_output && !fits(given.output, kShape.output)))
    return false;
  Blocks input = reads_input ? blocks_of(given.input, kShape.input) : Blocks{};
  Blocks output = reads_output ? blocks_of(given.output, kShape.output) : Blocks{};
  const Extent whole_input{input.first, input.bytes * blocks_in(kShape.input)};
  const Extent whole_output{output.first, output.bytes * blocks_in(kShape.output)};
  if (overlap(whole_input, whole_output) &&
      (kShape.input != kShape.output || input.first != output.first))
    return false;
  if (sends && receives && reads_input != reads_output) {
    const Split inner = reads_input ? kShape.output : kShape.input;
    if (kShape.input != kShape.output && inner != Split::whole) return false;
    const Blocks outer = reads_input ? input : output;
    (reads_input ? output : input) =
        kShape.input == kShape.output ? outer : Blocks{outer[rank].data, 0, block, count, type};
  }

  write_call<kCollective>(given, input, output, size, call);
  call.bytes = std::max(whole_input.bytes, whole_output.bytes);
  call.input = whole_input.data;
  call.output = whole_output.data;
  return true;
}

}  // namespace

bool read_even_call(const tutti_call_t& given, int rank, int size, Call& call) {
  if (given.flags != 0 || given.norm || given.input_scale || name_of(given.input.memory).empty() ||
      name_of(given.output.memory).empty())
    return false;
  switch (given.collective) {
    case TUTTI_ALLGATHER: return read_even<TUTTI_ALLGATHER>(given, rank, size, call);
    case TUTTI_ALLREDUCE: return read_even<TUTTI_ALLREDUCE>(given, rank, size, call);
    case TUTTI_ALLTOALL: return read_even<TUTTI_ALLTOALL>(given, rank, size, call);
    case TUTTI_BCAST: return read_even<TUTTI_BCAST>(given, rank, size, call);
    case TUTTI_GATHER: return read_even<TUTTI_GATHER>(given, rank, size, call);
    case TUTTI_REDUCE: return read_even<TUTTI_REDUCE>(given, rank, size, call);
    case TUTTI_REDUCE_SCATTER: return read_even<TUTTI_REDUCE_SCATTER>(given, rank, size, call);
    case TUTTI_SCATTER: return read_even<TUTTI_SCATTER>(given, rank, size, call);
    default: return false;
  }
}

}  // namespace tutti
