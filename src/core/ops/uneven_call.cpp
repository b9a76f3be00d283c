#include "core/ops/uneven_call.h"

#include "core/ops/shapes.h"

namespace tutti {
namespace {

// What one buffer holds.
struct Contents {
  Extent bounds;
  const void* first = nullptr;  // block that is not empty
  uint64_t bytes = 0;
  uint64_t longest = 0;
};

template <Split kSplit>
[[gnu::always_inline]] inline bool read_contents(const tutti_buffer_t& buffer, int size,
                                                 bool is_written, UnevenBlocks& blocks,
                                                 Contents& contents) {
  auto* const data = static_cast<std::byte*>(buffer.data);
  if constexpr (kSplit == Split::whole) {
    if (buffer.counts || buffer.displacements ||
        static_cast<uint64_t>(buffer.count) >= ShortCall::kMaxCount)
      return false;
    const size_t bytes = buffer.count * kTypeSizes[buffer.type];
    if (bytes == 0) return true;
    blocks.whole = {data, bytes};
    contents = {blocks.whole, data, bytes, bytes};
    return data != nullptr;
  }
  if (!data || !buffer.counts || !buffer.displacements) return false;
  blocks.divided = &buffer;
  std::byte* start = nullptr;
  std::byte* end = nullptr;
  for (int rank = 0; rank < size; ++rank) {
    if (static_cast<uint64_t>(buffer.counts[rank] | buffer.displacements[rank]) >=
        ShortCall::kMaxCount)
      return false;
    const Extent block = blocks.of(rank);
    if (block.bytes == 0) continue;
    if (is_written && block.data < end) return false;
    if (!contents.first) contents.first = start = block.data;
    start = std::min(start, block.data);
    end = std::max(end, block.data + block.bytes);
    contents.longest = std::max<uint64_t>(contents.longest, block.bytes);
    contents.bytes += block.bytes;
  }
  contents.bounds = {start, static_cast<size_t>(end - start)};
  return true;
}

template <tutti_collective_t kCollective>
[[gnu::noinline]] bool read_uneven(const tutti_call_t& given, int rank, int size,
                                   UnevenCall& uneven) {
  constexpr Shape kShape = kShapes[kCollective];
  constexpr bool kReduces = contains(kReductions, kCollective);
  const int root = kShape.flow == Flow::all ? 0 : given.root;
  const bool sends = kShape.flow != Flow::from_root || rank == root;
  const bool receives = kShape.flow != Flow::to_root || rank == root;
  const bool reads_input = sends && !is_in_place(given.input);
  const bool reads_output = receives && !is_in_place(given.output);
  const tutti_type_t type = reads_input ? given.input.type : given.output.type;
  if (root < 0 || root >= size || (!reads_input && !reads_output) || name_of(type).empty() ||
      (reads_output && given.output.type != type) || (kReduces && !is_plain_op(given.op, type)))
    return false;

  Contents input;
  Contents output;
  const bool input_is_written = receives && !reads_output;
  if ((reads_input &&
       !read_contents<kShape.input>(given.input, size, input_is_written, uneven.sends, input)) ||
      (reads_output &&
       !read_contents<kShape.output>(given.output, size, true, uneven.receives, output)))
    return false;
  if (reads_input && reads_output) {
    if (uneven.send(rank).bytes != uneven.receive(rank).bytes ||
        overlap(input.bounds, output.bounds))
      return false;
  } else if (sends && receives) {
    UnevenBlocks& inner = reads_input ? uneven.receives : uneven.sends;
    const UnevenBlocks& outer = reads_input ? uneven.sends : uneven.receives;
    if (kShape.input == kShape.output) {
      inner = outer;
    } else if (outer.divided) {
      inner.whole = outer.of(rank);
    } else {
      return false;
    }
  }
  if (kShape.flow != Flow::all)
    (kShape.flow == Flow::to_root ? uneven.sends : uneven.receives).only = root;

  uneven.bytes = std::max(input.bytes, output.bytes);
  uneven.longest = std::max(input.longest, output.longest);
  uneven.input = input.first;
  uneven.output = output.first;
  uneven.key.collective = kCollective;
  uneven.signature = {.root = static_cast<int16_t>(root),
                      .collective = kCollective,
                      .type = static_cast<uint8_t>(type),
                      .op = static_cast<uint8_t>(kReduces ? given.op : 0)};
  if (kReduces) uneven.key.reduction = ReduceSpec{type, given.op, given.scale};
  // With no data, only the general reader finds the memory of a rank that votes on it.
  if (contains(kOpenEnded, kCollective)) return kShape.flow != Flow::all || uneven.bytes > 0;
  uneven.key.size = uneven.bytes;
  uneven.signature.count = uneven.bytes / kTypeSizes[type];
  uneven.signature.digest = digest_of(given, size);
  return uneven.bytes > 0;
}

}  // namespace

bool read_short_call(const tutti_call_t& given, int rank, int size, UnevenCall& uneven) {
  if (!is_plain(given)) return false;
  switch (given.collective) {
    case TUTTI_ALLGATHERV: return read_uneven<TUTTI_ALLGATHERV>(given, rank, size, uneven);
    case TUTTI_ALLTOALLV: return read_uneven<TUTTI_ALLTOALLV>(given, rank, size, uneven);
    case TUTTI_GATHERV: return read_uneven<TUTTI_GATHERV>(given, rank, size, uneven);
    case TUTTI_REDUCE_SCATTERV:
      return read_uneven<TUTTI_REDUCE_SCATTERV>(given, rank, size, uneven);
    case TUTTI_SCATTERV: return read_uneven<TUTTI_SCATTERV>(given, rank, size, uneven);
    default: return false;
  }
}

}  // namespace tutti
