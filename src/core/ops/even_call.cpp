#include "core/ops/even_call.h"

#include <utility>

namespace tutti {
namespace {

template <tutti_collective_t kCollective>
[[gnu::noinline]] bool read_even(const tutti_call_t& given, int rank, int size, EvenCall& even) {
  constexpr Shape kShape = kShapes[kCollective];
  constexpr bool kReduces = contains(kReductions, kCollective);
  const int root = kShape.flow == Flow::all ? 0 : given.root;
  const bool sends = kShape.flow != Flow::from_root || rank == root;
  const bool receives = kShape.flow != Flow::to_root || rank == root;
  const bool reads_input = sends && !is_in_place(given.input);
  const bool reads_output = receives && !is_in_place(given.output);
  if (root < 0 || root >= size || (!reads_input && !reads_output)) [[unlikely]]
    return false;

  const auto blocks_in = [&](Split split) -> uint64_t { return split == Split::even ? size : 1; };
  const bool by_input = reads_input && (!reads_output || kShape.output != Split::whole);
  const tutti_buffer_t& first = by_input ? given.input : given.output;
  const tutti_type_t type = first.type;
  if (name_of(type).empty() || static_cast<uint64_t>(first.count) - 1 >= ShortCall::kMaxCount ||
      (kReduces && !is_plain_op(given.op, type))) [[unlikely]]
    return false;
  const bool is_divided = (by_input ? kShape.input : kShape.output) == Split::even;
  const uint64_t count = is_divided ? first.count / size : first.count;
  const size_t block = count * kTypeSizes[type];

  const auto fits = [&](const tutti_buffer_t& buffer, Split split) {
    return buffer.data && !buffer.counts && !buffer.displacements && buffer.type == type &&
           std::cmp_equal(buffer.count, count * blocks_in(split));
  };
  const auto whole = [&](bool reads, const tutti_buffer_t& buffer, Split split) {
    return reads ? Extent{static_cast<std::byte*>(buffer.data), block * blocks_in(split)}
                 : Extent{};
  };
  if ((reads_input && !fits(given.input, kShape.input)) ||
      (reads_output && !fits(given.output, kShape.output))) [[unlikely]]
    return false;
  const Extent input = whole(reads_input, given.input, kShape.input);
  const Extent output = whole(reads_output, given.output, kShape.output);
  if (overlap(input, output) && (kShape.input != kShape.output || input.data != output.data))
      [[unlikely]]
    return false;
  even.sends = {input.data, kShape.input == Split::even ? block : 0,
                kShape.flow == Flow::to_root ? root : -1};
  even.receives = {output.data, kShape.output == Split::even ? block : 0,
                   kShape.flow == Flow::from_root ? root : -1};
  if (sends && receives && reads_input != reads_output) {
    const Split inner = reads_input ? kShape.output : kShape.input;
    if (kShape.input != kShape.output && inner != Split::whole) return false;
    (reads_input ? even.receives : even.sends).first =
        (reads_input ? input : output).data + (kShape.input == kShape.output ? 0 : rank * block);
  }

  even.key.collective = kCollective;
  even.key.size = contains(kSizedByAllBlocks, kCollective) ? block * size : block;
  if (kReduces) even.key.reduction = ReduceSpec{type, given.op, given.scale};
  even.signature = {.count = count,
                    .root = static_cast<int16_t>(root),
                    .collective = kCollective,
                    .type = static_cast<uint8_t>(type),
                    .op = static_cast<uint8_t>(kReduces ? given.op : 0)};
  even.bytes = std::max(input.bytes, output.bytes);
  even.longest = block;
  even.input = input.data;
  even.output = output.data;
  return true;
}

}  // namespace

bool read_short_call(const tutti_call_t& given, int rank, int size, EvenCall& even) {
  if (!is_plain(given)) return false;
  switch (given.collective) {
    case TUTTI_ALLGATHER: return read_even<TUTTI_ALLGATHER>(given, rank, size, even);
    case TUTTI_ALLREDUCE: return read_even<TUTTI_ALLREDUCE>(given, rank, size, even);
    case TUTTI_ALLTOALL: return read_even<TUTTI_ALLTOALL>(given, rank, size, even);
    case TUTTI_BCAST: return read_even<TUTTI_BCAST>(given, rank, size, even);
    case TUTTI_GATHER: return read_even<TUTTI_GATHER>(given, rank, size, even);
    case TUTTI_REDUCE: return read_even<TUTTI_REDUCE>(given, rank, size, even);
    case TUTTI_REDUCE_SCATTER: return read_even<TUTTI_REDUCE_SCATTER>(given, rank, size, even);
    case TUTTI_SCATTER: return read_even<TUTTI_SCATTER>(given, rank, size, even);
    case TUTTI_BARRIER:
      even = {{.key = {TUTTI_BARRIER}, .signature = {.collective = TUTTI_BARRIER}}};
      return true;
    default: return false;
  }
}

}  // namespace tutti
