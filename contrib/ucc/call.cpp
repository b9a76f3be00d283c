#include "call.h"

#include <algorithm>
#include <optional>
#include <span>

#include "internal.h"

namespace tutti::ucc {
namespace {

struct Datatype {
  ucc_datatype_t ucc;
  size_t bytes;
  std::optional<tutti_type_t> tutti;
  bool is_complex = false;  // its sum is one of twice as many real numbers
};

constexpr Datatype kDatatypes[] = {{UCC_DT_INT8, 1, TUTTI_INT8},
                                   {UCC_DT_UINT8, 1, TUTTI_UINT8},
                                   {UCC_DT_INT16, 2, TUTTI_INT16},
                                   {UCC_DT_UINT16, 2, TUTTI_UINT16},
                                   {UCC_DT_INT32, 4, TUTTI_INT32},
                                   {UCC_DT_UINT32, 4, TUTTI_UINT32},
                                   {UCC_DT_INT64, 8, TUTTI_INT64},
                                   {UCC_DT_UINT64, 8, TUTTI_UINT64},
                                   {UCC_DT_FLOAT16, 2, TUTTI_FLOAT16},
                                   {UCC_DT_BFLOAT16, 2, TUTTI_BFLOAT16},
                                   {UCC_DT_FLOAT32, 4, TUTTI_FLOAT32},
                                   {UCC_DT_FLOAT64, 8, TUTTI_FLOAT64},
                                   {UCC_DT_FLOAT32_COMPLEX, 8, TUTTI_FLOAT32, true},
                                   {UCC_DT_FLOAT64_COMPLEX, 16, TUTTI_FLOAT64, true},
                                   {UCC_DT_INT128, 16},
                                   {UCC_DT_UINT128, 16},
                                   {UCC_DT_FLOAT128, 16},
                                   {UCC_DT_FLOAT128_COMPLEX, 32}};

constexpr std::pair<ucc_reduction_op_t, tutti_op_t> kOps[] = {
    {UCC_OP_SUM, TUTTI_SUM}, {UCC_OP_PROD, TUTTI_PROD}, {UCC_OP_MAX, TUTTI_MAX},
    {UCC_OP_MIN, TUTTI_MIN}, {UCC_OP_AVG, TUTTI_AVG},   {UCC_OP_LAND, TUTTI_LAND},
    {UCC_OP_LOR, TUTTI_LOR}, {UCC_OP_LXOR, TUTTI_LXOR}, {UCC_OP_BAND, TUTTI_BAND},
    {UCC_OP_BOR, TUTTI_BOR}, {UCC_OP_BXOR, TUTTI_BXOR}};

// Which half of its union a side uses, and on which ranks.
enum Form { kNone = 0, kPlain = 1, kUneven = 2, kAtRoot = 4 };

struct Shape {
  ucc_coll_type_t ucc;
  tutti_collective_t tutti;
  int source;
  int destination;
  bool folds = false;
};

constexpr Shape kShapes[] = {
    {UCC_COLL_TYPE_ALLGATHER, TUTTI_ALLGATHER, kPlain, kPlain},
    {UCC_COLL_TYPE_ALLGATHERV, TUTTI_ALLGATHERV, kPlain, kUneven},
    {UCC_COLL_TYPE_ALLREDUCE, TUTTI_ALLREDUCE, kPlain, kPlain, true},
    {UCC_COLL_TYPE_ALLTOALL, TUTTI_ALLTOALL, kPlain, kPlain},
    {UCC_COLL_TYPE_ALLTOALLV, TUTTI_ALLTOALLV, kUneven, kUneven},
    {UCC_COLL_TYPE_BARRIER, TUTTI_BARRIER, kNone, kNone},
    {UCC_COLL_TYPE_BCAST, TUTTI_BCAST, kPlain, kNone},
    {UCC_COLL_TYPE_GATHER, TUTTI_GATHER, kPlain, kPlain | kAtRoot},
    {UCC_COLL_TYPE_GATHERV, TUTTI_GATHERV, kPlain, kUneven | kAtRoot},
    {UCC_COLL_TYPE_REDUCE, TUTTI_REDUCE, kPlain, kPlain | kAtRoot, true},
    {UCC_COLL_TYPE_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER, kPlain, kPlain, true},
    {UCC_COLL_TYPE_REDUCE_SCATTERV, TUTTI_REDUCE_SCATTERV, kPlain, kUneven, true},
    {UCC_COLL_TYPE_SCATTER, TUTTI_SCATTER, kPlain | kAtRoot, kPlain},
    {UCC_COLL_TYPE_SCATTERV, TUTTI_SCATTERV, kUneven | kAtRoot, kPlain}};

void* const kInPlace = TUTTI_IN_PLACE;  // NOLINT(performance-no-int-to-ptr)

// Thrown and caught in this file.
struct Unsupported {};

template <class Row, size_t kSize, class Key, class Field>
const Row& row_for(const Row (&table)[kSize], Key key, Field field) {
  const Row* const found = std::ranges::find(table, key, field);
  if (found == std::end(table)) throw Unsupported{};
  return *found;
}

tutti_memory_t memory_of(ucc_memory_type_t type) {
  switch (type) {
    case UCC_MEMORY_TYPE_HOST: return TUTTI_MEMORY_HOST;
    case UCC_MEMORY_TYPE_CUDA:
    case UCC_MEMORY_TYPE_CUDA_MANAGED: return TUTTI_MEMORY_CUDA;
    case UCC_MEMORY_TYPE_UNKNOWN: return TUTTI_MEMORY_DETECT;
    default: throw Unsupported{};
  }
}

class Reader {
 public:
  Reader(const ucc_coll_args_t& args, int rank, int size, Call& read)
      : args_(args),
        flags_((args.mask & UCC_COLL_ARGS_FIELD_FLAGS) != 0 ? args.flags : 0),
        shape_(row_for(kShapes, args.coll_type, &Shape::ucc)),
        rank_(rank),
        size_(size),
        read_(read),
        call_(read.call) {}

  void read() {
    call_ = tutti_call_of(shape_.tutti);
    if ((flags_ & UCC_COLL_ARGS_FLAG_TIMEOUT) != 0) call_.timeout = args_.timeout;
    if (shape_.folds) call_.op = row_for(kOps, args_.op, [](auto op) { return op.first; }).second;
    if (shape_.tutti == TUTTI_BCAST || ((shape_.source | shape_.destination) & kAtRoot) != 0)
      call_.root = static_cast<int32_t>(std::min<uint64_t>(args_.root, INT32_MAX));
    if ((args_.mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) != 0) return read_message();
    // UCC's one-sided alltoallv takes displacements in the peers' buffers, and its others do not.
    if (shape_.tutti == TUTTI_ALLTOALLV && (flags_ & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS) != 0 &&
        (args_.mask & UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER) != 0)
      throw Unsupported{};
    if (shape_.tutti == TUTTI_BCAST) {
      call_.input = call_.output = plain(args_.src.info);
    } else if (shape_.tutti == TUTTI_REDUCE_SCATTER || shape_.tutti == TUTTI_REDUCE_SCATTERV) {
      read_reduce_scatter();
    } else {
      read_sides();
    }
  }

 private:
  bool in_place() const { return (flags_ & UCC_COLL_ARGS_FLAG_IN_PLACE) != 0; }
  bool uses(int form) const {
    return form != kNone && ((form & kAtRoot) == 0 || rank_ == call_.root);
  }

  // Ranks may describe the same data by different datatypes, so it moves as bytes.
  tutti_buffer_t start(void* data, ucc_datatype_t datatype, ucc_memory_type_t memory) {
    const Datatype& type = row_for(kDatatypes, datatype, &Datatype::ucc);
    const bool sums = call_.op == TUTTI_SUM || call_.op == TUTTI_AVG;
    const bool is_bitwise = call_.op >= TUTTI_LAND && call_.op <= TUTTI_BXOR;
    if (shape_.folds &&
        (!type.tutti || (type.is_complex && !sums) || (is_bitwise && *type.tutti > TUTTI_INT64)))
      throw Unsupported{};
    const tutti_type_t unit = shape_.folds ? *type.tutti : TUTTI_UINT8;
    bytes_ = type.bytes;
    units_ = static_cast<int64_t>(type.bytes / tutti_type_size(unit));
    return {.data = data, .type = unit, .memory = memory_of(memory)};
  }

  // One that overflows is refused by Tutti, as too large.
  int64_t in_units(uint64_t count) const {
    return static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX / units_)) * units_;
  }

  tutti_buffer_t plain(const ucc_coll_buffer_info_t& info) {
    tutti_buffer_t buffer = start(info.buffer, info.datatype, info.mem_type);
    buffer.count = in_units(info.count);
    return buffer;
  }

  // Open MPI passes its ints, which may be negative.
  static int64_t number_at(const void* numbers, int rank, bool is_wide) {
    return is_wide ? static_cast<const int64_t*>(numbers)[rank]
                   : static_cast<const int32_t*>(numbers)[rank];
  }

  // The buffer may be null, with addresses for displacements. So it begins at its lowest block.
  tutti_buffer_t uneven(const ucc_coll_buffer_info_v_t& info, bool is_placed,
                        std::vector<int64_t>& numbers) {
    tutti_buffer_t buffer = start(info.buffer, info.datatype, info.mem_type);
    if (!info.counts || (is_placed && !info.displacements)) throw Unsupported{};
    numbers.assign(2 * size_, 0);
    const std::span counts = std::span(numbers).first(size_);
    const std::span places = std::span(numbers).last(size_);
    std::optional<int64_t> lowest;
    for (int rank = 0; rank < size_; ++rank) {
      counts[rank] =
          in_units(number_at(info.counts, rank, (flags_ & UCC_COLL_ARGS_FLAG_COUNT_64BIT) != 0));
      if (!is_placed || counts[rank] == 0) continue;
      places[rank] = number_at(info.displacements, rank,
                               (flags_ & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT) != 0);
      lowest = std::min(lowest.value_or(INT64_MAX), places[rank]);
    }
    buffer.counts = counts.data();
    if (!lowest) return buffer;
    for (int64_t& place : places) place = in_units(static_cast<uint64_t>(place) - *lowest);
    buffer.displacements = places.data();
    const uintptr_t address = reinterpret_cast<uintptr_t>(info.buffer) + *lowest * bytes_;
    buffer.data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    return buffer;
  }

  template <class Side>
  tutti_buffer_t side(const Side& given, int form, std::vector<int64_t>& numbers) {
    return (form & kUneven) != 0 ? uneven(given.info_v, true, numbers) : plain(given.info);
  }

  // Away from the root, in place means nothing.
  void read_sides() {
    const bool sends = uses(shape_.source);
    const bool receives = uses(shape_.destination);
    const bool within_source = (shape_.source & kAtRoot) != 0;
    const bool shares = in_place() && sends && receives;
    if (shares) (within_source ? call_.output : call_.input).data = kInPlace;
    if (sends && (!shares || within_source))
      call_.input = side(args_.src, shape_.source, read_.numbers[0]);
    if (receives && (!shares || !within_source))
      call_.output = side(args_.dst, shape_.destination, read_.numbers[1]);
    if (shares)
      call_.input.memory = call_.output.memory = std::max(call_.input.memory, call_.output.memory);
  }

  // The destination has the counts and, in place, the whole vector.
  void read_reduce_scatter() {
    const bool is_uneven = shape_.tutti == TUTTI_REDUCE_SCATTERV;
    const tutti_buffer_t given =
        is_uneven ? uneven(args_.dst.info_v, false, read_.numbers[1]) : plain(args_.dst.info);
    call_.input = call_.output = given;
    call_.output.counts = nullptr;
    if (in_place()) {
      call_.output.data = kInPlace;
      return;
    }
    call_.input = plain(args_.src.info);
    call_.input.counts = given.counts;
    if (is_uneven) call_.output.count = given.counts[rank_];
    // UCC reads no more of a longer source.
    if (!is_uneven && call_.input.count / size_ >= given.count)
      call_.input.count = size_ * given.count;
  }

  // A broadcast between two ranks is a message.
  void read_message() {
    const auto [first, stride, members] = args_.active_set;
    if (shape_.tutti != TUTTI_BCAST || members != 2) throw Unsupported{};
    const bool sends = rank_ == call_.root;
    call_.collective = sends ? TUTTI_SEND : TUTTI_RECV;
    call_.peer =
        static_cast<int32_t>(first == static_cast<uint64_t>(rank_) ? first + stride : first);
    call_.tag = (args_.mask & UCC_COLL_ARGS_FIELD_TAG) != 0 ? args_.tag : 0;
    (sends ? call_.input : call_.output) = plain(args_.src.info);
  }

  const ucc_coll_args_t& args_;
  uint64_t flags_;
  const Shape& shape_;
  int rank_;
  int size_;
  Call& read_;
  tutti_call_t& call_;
  // In one element of the latest buffer.
  size_t bytes_ = 1;
  int64_t units_ = 1;
};

}  // namespace

ucc_status_t read_call(const ucc_coll_args_t& args, int rank, int size, Call& read) try {
  Reader(args, rank, size, read).read();
  return UCC_OK;
} catch (const Unsupported&) {
  return UCC_ERR_NOT_SUPPORTED;
}

}  // namespace tutti::ucc

constexpr std::array<size_t, UCC_DT_PREDEFINED_LAST> ucc_dt_predefined_sizes = [] {
  std::array<size_t, UCC_DT_PREDEFINED_LAST> sizes{};
  for (const auto& each : tutti::ucc::kDatatypes)
    sizes[each.ucc >> UCC_DATATYPE_SHIFT] = each.bytes;
  return sizes;
}();
