#include "core/ops/even_call.h"

#include <utility>

#include "core/ops/shapes.h"

namespace tutti {
namespace {

// So that no product of a count, a type's size and a team's overflows.
constexpr uint64_t kMaxCount = kMaxBytes / 8 / TUTTI_MOST_RANKS;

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
  if (name_of(type).empty() || static_cast<uint64_t>(first.count) - 1 >= kMaxCount ||
      (kReduces && (name_of(given.op).empty() || given.op == TUTTI_SCALED_SUM ||
                    !contains(ops_of(type), given.op)))) [[unlikely]]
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

bool is_plain(const tutti_call_t& given) {
  return given.flags == 0 && !given.norm && !given.input_scale &&
         !name_of(given.input.memory).empty() && !name_of(given.output.memory).empty();
}

// Gives the least extent that holds the root's blocks, if they are in order and apart.
std::optional<Extent> read_blocks(int size, UnevenCall& uneven) {
  const tutti_buffer_t& divided = *uneven.divided;
  if (!divided.data || is_in_place(divided) || !divided.counts || !divided.displacements) return {};
  Extent all;
  for (int rank = 0; rank < size; ++rank) {
    if (static_cast<uint64_t>(divided.counts[rank] | divided.displacements[rank]) >= kMaxCount)
      return {};
    const Extent block = uneven.block(rank);
    if (block.bytes == 0) continue;
    if (!all.data) all.data = block.data;
    if (block.data < all.data + all.bytes) return {};
    all.bytes = block.data + block.bytes - all.data;
    uneven.longest = std::max<uint64_t>(uneven.longest, block.bytes);
    uneven.bytes += block.bytes;
  }
  return all;
}

}  // namespace

bool read_uneven_call(const tutti_call_t& given, int rank, int size, UnevenCall& uneven) {
  const bool gathers = given.collective == TUTTI_GATHERV;
  if ((!gathers && given.collective != TUTTI_SCATTERV) || !is_plain(given) || given.root < 0 ||
      given.root >= size)
    return false;
  const bool is_root = rank == given.root;
  const tutti_buffer_t& own = gathers ? given.input : given.output;
  uneven.divided = gathers ? &given.output : &given.input;
  const tutti_type_t type = is_root ? uneven.divided->type : own.type;
  if (name_of(type).empty()) return false;
  uneven.key.collective = given.collective;
  uneven.signature = {.root = static_cast<int16_t>(given.root),
                      .collective = static_cast<uint8_t>(given.collective),
                      .type = static_cast<uint8_t>(type)};
  uneven.bytes = uneven.longest = 0;
  const std::optional<Extent> all = is_root ? read_blocks(size, uneven) : Extent{};
  if (!all) return false;

  if (is_root && is_in_place(own)) {
    uneven.own = uneven.block(rank);
  } else {
    if (!own.data || is_in_place(own) || own.counts || own.displacements || own.type != type ||
        static_cast<uint64_t>(own.count) >= kMaxCount)
      return false;
    uneven.own = {static_cast<std::byte*>(own.data),
                  static_cast<size_t>(own.count) * kTypeSizes[type]};
    if (is_root && (uneven.own.bytes != uneven.block(rank).bytes || overlap(uneven.own, *all)))
      return false;
    if (!is_root) uneven.bytes = uneven.longest = uneven.own.bytes;
  }
  const void* const whole = is_in_place(own) || uneven.own.bytes == 0 ? nullptr : uneven.own.data;
  uneven.input = gathers ? whole : all->data;
  uneven.output = gathers ? all->data : whole;
  return true;
}

bool read_even_call(const tutti_call_t& given, int rank, int size, EvenCall& even) {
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
      even = {.key = {TUTTI_BARRIER}, .signature = {.collective = TUTTI_BARRIER}};
      return true;
    default: return false;
  }
}

void expand(const EvenCall& even, int size, Call& call) {
  forget_steps(call);
  call.key = even.key;
  call.bytes = even.bytes;
  call.longest = even.longest;
  call.input = even.input;
  call.output = even.output;
  Exchange& exchange = call.exchange;
  exchange.signature = even.signature;
  exchange.reduction = even.key.reduction;
  exchange.sends.resize(size);
  exchange.receives.resize(size);
  for (int rank = 0; rank < size; ++rank) {
    exchange.sends[rank] = even.send(rank);
    exchange.receives[rank] = even.receive(rank);
  }
}

}  // namespace tutti
