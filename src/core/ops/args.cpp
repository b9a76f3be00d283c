#include "core/ops/args.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>
#include <tuple>

#include "core/ops/shapes.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/vocabulary.h"

namespace tutti {
namespace {

// One of a call's two buffers, as an extent for each rank.
struct Side {
  std::string_view name;
  const tutti_buffer_t& buffer;
  Split split;
  std::span<Extent> extents;
  const void*& first_data;
  uint64_t bytes = 0;

  bool in_place() const { return is_in_place(buffer); }

  size_t to_bytes(std::string_view field, int64_t elements) const {
    if (elements < 0) refuse("{}.{} is negative ({})", name, field, elements);
    if (static_cast<uint64_t>(elements) > kMaxBytes / kTypeSizes[buffer.type]) {
      refuse("{}.{} overflows: {} elements are more than {}", name, field, elements,
             format_bytes(kMaxBytes));
    }
    return elements * kTypeSizes[buffer.type];
  }

  Extent extent(size_t offset, size_t length) {
    if (length == 0) return {};
    if (!buffer.data) refuse("{}.data is null, but has to hold {} bytes", name, length);
    const Extent found{static_cast<std::byte*>(buffer.data) + offset, length};
    if (bytes == 0) first_data = found.data;
    bytes += length;
    return found;
  }

  void read_uneven() {
    if (!buffer.counts) refuse("{}.counts is null", name);
    for (size_t rank = 0; rank < extents.size(); ++rank) {
      const size_t length = to_bytes("counts", buffer.counts[rank]);
      const bool placed = buffer.displacements && length > 0;
      const size_t at = placed ? to_bytes("displacements", buffer.displacements[rank]) : bytes;
      extents[rank] = extent(at, length);
    }
  }

  void read() {
    if (name_of(buffer.type).empty()) refuse("{}.type is unknown ({})", name, int{buffer.type});
    if (split == Split::uneven) return read_uneven();
    if (buffer.counts || buffer.displacements) {
      refuse("{} takes a count, and no counts or displacements", name);
    }
    const size_t total = to_bytes("count", buffer.count);
    if (split == Split::whole) return std::fill(extents.begin(), extents.end(), extent(0, total));
    if (buffer.count % extents.size() != 0) {
      refuse("{}.count ({}) is the whole buffer's, and has to be a multiple of the {} ranks", name,
             buffer.count, extents.size());
    }
    const size_t block = total / extents.size();
    for (size_t rank = 0; rank < extents.size(); ++rank)
      extents[rank] = extent(rank * block, block);
  }

  void lie_within(const Side& other, int rank) const {
    if (split == other.split) {
      std::ranges::copy(other.extents, extents.begin());
    } else if (split == Split::whole) {
      std::ranges::fill(extents, other.extents[rank]);
    } else {
      refuse("{}.data cannot be TUTTI_IN_PLACE, as it is the larger buffer; {}.data can", name,
             other.name);
    }
  }

  // The extents without the repeats of a whole buffer.
  std::span<const Extent> distinct(int rank) const {
    return split == Split::whole ? extents.subspan(rank, 1) : extents;
  }
};

// The blocks of an output that hold something, in the order of their addresses.
class OutputBlocks {
 public:
  // Refuses blocks that overlap each other: what they held would depend on who wrote last.
  OutputBlocks(const Side& output, int rank) : first_(output.extents.data()) {
    for (const Extent& each : output.distinct(rank)) {
      if (each.bytes > 0) ranks_[count_++] = static_cast<uint16_t>(&each - first_);
    }
    const auto sorted = std::span(ranks_).first(count_);
    const auto start_of = [this](uint16_t each) { return first_[each].data; };
    if (!std::ranges::is_sorted(sorted, {}, start_of)) std::ranges::sort(sorted, {}, start_of);
    for (size_t i = 1; i < count_; ++i) {
      if (!overlap(first_[sorted[i - 1]], first_[sorted[i]])) continue;
      refuse("the output's blocks for ranks {} and {} overlap", std::min(sorted[i - 1], sorted[i]),
             std::max(sorted[i - 1], sorted[i]));
    }
  }

  // The rank of the first that overlaps `other`, or -1.
  int first_within(Extent other) const {
    const auto sorted = std::span(ranks_).first(count_);
    const auto found = std::ranges::partition_point(sorted, [&](uint16_t each) {
      return first_[each].data + first_[each].bytes <= other.data;
    });
    return found != sorted.end() && overlap(first_[*found], other) ? *found : -1;
  }

 private:
  const Extent* first_;
  std::array<uint16_t, TUTTI_MOST_RANKS> ranks_;
  size_t count_ = 0;
};

// In place, input and output share whole blocks at the same positions. Nothing else may overlap.
void check_overlap(const Side& input, const Side& output, int rank) {
  const auto sends = input.distinct(rank);
  const auto receives = output.distinct(rank);
  if (!overlap(bounds(sends), bounds(receives)) || std::ranges::equal(sends, receives)) return;
  const OutputBlocks blocks(output, rank);
  for (const Extent& send : sends) {
    const int place = blocks.first_within(send);
    if (place >= 0 && (place != &send - input.extents.data() || send != output.extents[place])) {
      refuse("input and output overlap, and not as they would in place");
    }
  }
}

// Reads the buffers that this rank uses, and gives their type.
tutti_type_t read_sides(Side& input, bool sends, Side& output, bool receives, int rank,
                        bool takes_less) {
  if ((sends && input.in_place()) || (receives && output.in_place())) {
    if (input.in_place() && output.in_place()) refuse("input and output are both TUTTI_IN_PLACE");
    Side& inner = input.in_place() ? input : output;
    Side& outer = input.in_place() ? output : input;
    outer.read();
    inner.lie_within(outer, rank);
    return outer.buffer.type;
  }
  if (sends) input.read();
  if (receives) output.read();
  if (!sends || !receives) return sends ? input.buffer.type : output.buffer.type;
  if (input.buffer.type != output.buffer.type) {
    refuse("input.type is {} but output.type is {}", name_of(input.buffer.type),
           name_of(output.buffer.type));
  }
  if (takes_less) output.extents[rank] = output.extents[rank].slice(0, input.extents[rank].bytes);
  if (input.extents[rank].bytes != output.extents[rank].bytes) {
    const size_t element = kTypeSizes[input.buffer.type];
    refuse_counts(input.extents[rank].bytes / element, output.extents[rank].bytes / element);
  }
  check_overlap(input, output, rank);
  return input.buffer.type;
}

ReduceSpec read_reduction(const tutti_call_t& given, tutti_type_t type) {
  if (name_of(given.op).empty()) refuse("op is unknown ({})", int{given.op});
  if (!contains(ops_of(type), given.op))
    refuse("{} has no op {}", name_of(type), name_of(given.op));
  return {type, given.op, given.scale};
}

void keep_only(std::span<Extent> extents, int rank) {
  const Extent kept = rank >= 0 ? extents[rank] : Extent{};
  std::ranges::fill(extents, Extent{});
  if (rank >= 0) extents[rank] = kept;
}

// The GPU checks the counts against the buffers, so here each is whole.
void read_device_counts(const tutti_call_t& given, Call& call) {
  Exchange& exchange = call.exchange;
  const auto read = [&](std::string_view name, const tutti_buffer_t& buffer,
                        std::span<Extent> extents, const void*& data) {
    const tutti_buffer_t whole{.data = buffer.data, .count = buffer.count, .type = buffer.type};
    Side side{name, whole, Split::whole, extents, data};
    if (side.in_place()) refuse("a call with TUTTI_CALL_DEVICE_COUNTS cannot be in place");
    if (!buffer.counts) refuse("{}.counts is null", name);
    side.read();
    call.bytes = std::max(call.bytes, side.bytes);
    return DeviceCounts{buffer.counts, buffer.displacements};
  };
  exchange.send_counts = read("input", given.input, exchange.sends, call.input);
  exchange.receive_counts = read("output", given.output, exchange.receives, call.output);
  if (given.input.type != given.output.type) refuse("input.type and output.type differ");
  if (overlap(exchange.sends[0], exchange.receives[0])) refuse("input and output overlap");
  exchange.signature.type = given.input.type;
}

void read_buffers(const tutti_call_t& given, const Shape& shape, int rank, int size, Call& call) {
  Exchange& exchange = call.exchange;
  const bool rooted = shape.flow != Flow::all;
  if (rooted && (given.root < 0 || given.root >= size)) {
    refuse("root is {}, and the team has ranks 0 to {}", given.root, size - 1);
  }
  const bool sends = shape.flow != Flow::from_root || rank == given.root;
  const bool receives = shape.flow != Flow::to_root || rank == given.root;
  Side input{"input", given.input, shape.input, exchange.sends, call.input};
  Side output{"output", given.output, shape.output, exchange.receives, call.output};
  const tutti_type_t type = read_sides(input, sends, output, receives, rank,
                                       call.takes_less && contains(kOpenEnded, given.collective));
  if (receives && shape.output == Split::uneven) std::ignore = OutputBlocks(output, rank);
  if (contains(kReductions, given.collective)) exchange.reduction = read_reduction(given, type);
  call.bytes = std::max(input.bytes, output.bytes);

  uint64_t shared_bytes = (sends ? exchange.sends : exchange.receives)[rank].bytes;
  if (shape.input == Split::uneven || shape.output == Split::uneven) {
    // Only where all ranks hold the same counts do they know a size in common.
    const bool open_ended = contains(kOpenEnded, given.collective);
    shared_bytes = open_ended ? 0 : call.bytes;
    if (call.bytes == 0 && open_ended) {
      if (sends && !input.in_place()) call.input = given.input.data;
      if (receives && !output.in_place()) call.output = given.output.data;
    }
  }
  call.key.size = shared_bytes * (contains(kSizedByAllBlocks, given.collective) ? size : 1);
  exchange.signature.count = shared_bytes / kTypeSizes[type];
  exchange.signature.type = type;
  exchange.signature.op = exchange.reduction ? given.op : 0;
  exchange.signature.digest = digest_of(given, size);
  exchange.signature.root = rooted ? given.root : 0;

  if (rooted) keep_only(shape.flow == Flow::to_root ? input.extents : output.extents, given.root);
  if (!sends) keep_only(input.extents, -1);
  if (!receives) keep_only(output.extents, -1);
}

}  // namespace

// The same total can hide counts that differ.
uint64_t digest_of(const tutti_call_t& given, int size) {
  const bool scales = contains(kReductions, given.collective) && given.op == TUTTI_SCALED_SUM;
  uint64_t digest = scales ? mix(0, std::bit_cast<uint64_t>(given.scale)) : 0;
  const int64_t* counts = given.collective == TUTTI_ALLGATHERV        ? given.output.counts
                          : given.collective == TUTTI_REDUCE_SCATTERV ? given.input.counts
                                                                      : nullptr;
  for (int rank = 0; counts && rank < size; ++rank) digest = mix(digest, counts[rank]);
  return std::min(digest, UINT64_MAX - 1);  // kernels add 1, and take 0 for an empty slot
}

void check_fields(const tutti_call_t& given) {
  if (name_of(given.collective).empty())
    refuse("collective is unknown ({})", int{given.collective});
  if (const uint32_t unknown =
          given.flags & ~(TUTTI_CALL_DEVICE_COUNTS | TUTTI_CALL_DEVICE_SCALE)) {
    refuse("flags has unknown bits ({:#x})", unknown);
  }
  if ((given.flags & TUTTI_CALL_DEVICE_COUNTS) && given.collective != TUTTI_ALLTOALLV) {
    refuse("only alltoallv takes TUTTI_CALL_DEVICE_COUNTS");
  }
  if (given.norm && !contains(set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE_SCATTER), given.collective))
    refuse("only allreduce and reduce_scatter take a norm");
  if (given.input_scale &&
      !contains(set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER), given.collective))
    refuse("only allreduce, reduce and reduce_scatter take an input_scale");
  if ((given.flags & TUTTI_CALL_DEVICE_SCALE) && !given.input_scale)
    refuse("TUTTI_CALL_DEVICE_SCALE needs an input_scale");
  for (const tutti_memory_t hint : {given.input.memory, given.output.memory}) {
    if (name_of(hint).empty()) refuse("a buffer's memory is unknown ({})", int{hint});
  }
}

void refuse_counts(size_t input, size_t output) {
  refuse("the counts do not fit: this rank's block has {} elements in input and {} in output",
         input, output);
}

Extent read_whole(std::string_view name, const tutti_buffer_t& buffer) {
  Extent whole;
  const void* data = nullptr;
  Side side{name, buffer, Split::whole, {&whole, 1}, data};
  if (side.in_place()) refuse("{}.data cannot be TUTTI_IN_PLACE in this call", name);
  side.read();
  return whole;
}

Place locate(const tutti_buffer_t& buffer, const void* data, GpuRuntime& runtime) {
  if (buffer.memory == TUTTI_MEMORY_DETECT) return runtime.locate(data);
  return {buffer.memory == TUTTI_MEMORY_HOST ? Place::pageable : Place::device};
}

void read_plain_call(const tutti_call_t& given, int rank, int size, Call& call) {
  check_fields(given);
  forget_steps(call);
  call.key = {.collective = given.collective};
  call.bytes = 0;
  call.input = call.output = nullptr;
  call.exchange.signature = {.collective = static_cast<uint8_t>(given.collective)};
  call.exchange.reduction.reset();
  call.exchange.sends.assign(size, {});
  call.exchange.receives.assign(size, {});
  const Shape& shape = kShapes[given.collective];
  if (given.flags & TUTTI_CALL_DEVICE_COUNTS) {
    read_device_counts(given, call);
  } else if (shape.input != Split::none) {
    read_buffers(given, shape, rank, size, call);
  }
  call.longest = call.exchange.longest();
  call.key.reduction = call.exchange.reduction;
  call.key.device_counts = call.exchange.send_counts.counts != nullptr;
}

double seconds_of(double timeout, double fallback) {
  if (timeout == TUTTI_NO_TIMEOUT) return INFINITY;
  if (!(timeout >= 0)) refuse("timeout is {}; give seconds, 0 or TUTTI_NO_TIMEOUT", timeout);
  return timeout == 0 ? fallback : timeout;
}

BufferAttrs find_buffers(const tutti_call_t& given, const Call& call, GpuRuntime& runtime) {
  const tutti_memory_t hint = std::max(given.input.memory, given.output.memory);
  if (call.exchange.send_counts.counts) {
    for (const tutti_buffer_t* buffer : {&given.input, &given.output}) {
      for (const int64_t* numbers : {buffer->counts, buffer->displacements}) {
        if (numbers && runtime.locate(numbers).kind == Place::pageable) {
          refuse("with TUTTI_CALL_DEVICE_COUNTS, the GPU has to reach counts and displacements");
        }
      }
    }
    if (!call.input && !call.output) return {std::max(hint, TUTTI_MEMORY_CUDA)};
  }
  if (!call.input && !call.output) return {hint};
  Place input = call.input ? locate(given.input, call.input, runtime) : Place{};
  const Place output = call.output ? locate(given.output, call.output, runtime) : input;
  if (!call.input) input = output;
  if (input.ordinal >= 0 && output.ordinal >= 0 && input.ordinal != output.ordinal) {
    refuse("input is on GPU {} but output on GPU {}", input.ordinal, output.ordinal);
  }
  if (std::max(input.kind, output.kind) <= Place::pinned) return {TUTTI_MEMORY_HOST};
  return {.memory = std::max(hint, TUTTI_MEMORY_CUDA),
          .device = std::max(input.ordinal, output.ordinal),
          .mixed = std::min(input.kind, output.kind) == Place::pageable};
}

}  // namespace tutti
