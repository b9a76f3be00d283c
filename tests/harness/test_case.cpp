#include "tests/harness/test_case.h"

#include <algorithm>
#include <cstring>

#include "memory/host_reduce.h"
#include "memory/small_float.h"
#include "perftest/common/collectives.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr std::byte kPoison{0xa5};
constexpr double kScale = 0.5;

const perftest::Collective& shape_of(const Spec& spec) {
  return perftest::kCollectives.at(spec.collective);
}

uint64_t mix(uint64_t x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + 1;
  x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 32;
}

template <class Element>
[[gnu::flatten]] void fill(std::byte* to, int64_t count, Element element) {
  for (int64_t index = 0; index < count; ++index) {
    const auto typed = element(index);
    std::memcpy(to + index * sizeof typed, &typed, sizeof typed);
  }
}

// Writes value(0) to value(count - 1) as elements of `type`.
template <class Value>
void encode(tutti_type_t type, std::byte* to, int64_t count, Value value) {
  const auto single = [=](int64_t index) { return static_cast<float>(value(index)); };
  const auto small = [&]<class T>(T /*type*/) {
    fill(to, count, [=](int64_t index) { return T::from(single(index)); });
  };
  const auto low_bytes = [&]<class T>(T /*type*/) {
    fill(to, count,
         [=](int64_t index) { return static_cast<T>(static_cast<int64_t>(value(index))); });
  };
  switch (type) {
    case TUTTI_FLOAT16: return small(Float16{});
    case TUTTI_BFLOAT16: return small(BFloat16{});
    case TUTTI_FLOAT8_E4M3: return small(Float8E4M3{});
    case TUTTI_FLOAT8_E5M2: return small(Float8E5M2{});
    case TUTTI_FLOAT32: return fill(to, count, single);
    case TUTTI_FLOAT64: return fill(to, count, value);
    default: break;
  }
  switch (kTypeSizes[type]) {
    case 1: return low_bytes(uint8_t{});
    case 2: return low_bytes(uint16_t{});
    case 4: return low_bytes(uint32_t{});
    default: return low_bytes(uint64_t{});
  }
}

// What the ranks send to rank `to` in one pass. The loops over elements hold it by value, so that
// it stays in registers, where a sanitizer has no loads to check.
class Numbers {
 public:
  Numbers(const Spec& spec, uint64_t pass, int to)
      : seed_(pass << 20 | (shape_of(spec).input.block_for_each_rank ? to : 0)),
        is_product_(spec.op == TUTTI_PROD),
        is_signed_(spec.type > TUTTI_INT64 || spec.type % 2 == 1) {}

  uint64_t word(int from, int64_t index) const { return mix(mix(seed_ | from << 10) + index); }

  // Small enough for every type to hold exactly. A product has no zeros, whose sign would differ.
  int64_t operand(int from, int64_t index) const {
    const uint64_t draw = word(from, index);
    const auto size = static_cast<int64_t>(is_product_ ? 1 + draw % 2 : draw % 8);
    return is_signed_ && (draw & 64) != 0 ? -size : size;
  }

 private:
  uint64_t seed_;
  bool is_product_;
  bool is_signed_;
};

}  // namespace

std::shared_ptr<std::byte> Memory::allocate(size_t bytes) {
  return {new std::byte[bytes], std::default_delete<std::byte[]>()};
}

void Memory::copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

Memory& host_memory() {
  static Memory memory;
  return memory;
}

Spec random_spec(std::mt19937& random, tutti_collective_t collective, int rank, int size,
                 int64_t max_bytes) {
  Spec spec{collective};
  spec.type = static_cast<tutti_type_t>(random() % kTypeNames.size());
  do {
    spec.op = static_cast<tutti_op_t>(random() % kOpNames.size());
  } while (!contains(ops_of(spec.type), spec.op));
  const int64_t most = max_bytes >> (random() % 2 == 0 ? random() % 3 : random() % 18);
  spec.count = static_cast<int64_t>(random() % (most + 2)) / kTypeSizes[spec.type];
  spec.root = static_cast<int>(random() % size);
  spec.in_place = random() % 3 == 0;
  const uint64_t own = mix(random() + rank);
  spec.input_offset = own % 3 == 0 ? 0 : (own >> 8) % 32;
  spec.output_offset = (own >> 16) % 3 == 0 ? 0 : (own >> 24) % 32;
  spec.blocks_ascend = (own >> 32) % 4 != 0;
  return spec;
}

int64_t TestCase::count(int from, int to) const {
  if (!shape_of(spec_).takes_counts) return spec_.count;
  // In place, a pair's two blocks have to be alike.
  if (spec_.in_place && spec_.collective == TUTTI_ALLTOALLV && from > to) std::swap(from, to);
  const uint64_t draw =
      mix(spec_.count + (shape_of(spec_).output.block_for_each_rank ? from << 20 : 0) +
          (shape_of(spec_).input.block_for_each_rank ? to << 26 : 0));
  return std::max<int64_t>(spec_.least_count, draw % 4 == 0 ? 0 : (draw >> 8) % (spec_.count + 1));
}

void TestCase::write_block(int from, int to, std::byte* data) const {
  const Numbers numbers(spec_, pass_, to);
  if (contains(kReductions, spec_.collective)) {
    return encode(spec_.type, data, count(from, to),
                  [=](int64_t index) { return static_cast<double>(numbers.operand(from, index)); });
  }
  const size_t bytes = count(from, to) * element_;
  const auto words = static_cast<int64_t>(bytes / 8);
  fill(data, words, [=](int64_t index) { return numbers.word(from, index); });
  const uint64_t last = numbers.word(from, words);
  std::memcpy(data + words * 8, &last, bytes % 8);
}

void TestCase::write_reduction(std::byte* data) const {
  const Numbers numbers(spec_, pass_, rank_);
  encode(spec_.type, data, count(0, rank_), [numbers, op = spec_.op, size = size_](int64_t index) {
    int64_t result = numbers.operand(0, index);
    if (contains(kLogicalOps, op)) result = result != 0;
    for (int from = 1; from < size; ++from)
      result = perftest::reduce_whole(op, result, numbers.operand(from, index));
    const auto value = static_cast<double>(result);
    return op == TUTTI_AVG ? value / size : op == TUTTI_SCALED_SUM ? value * kScale : value;
  });
}

// A v-collective's blocks lie in reverse order, with gaps.
void TestCase::lay_out(Buffer& buffer, bool split, bool sending, size_t offset) {
  const bool uneven = split && shape_of(spec_).takes_counts;
  buffer.counts.resize(size_);
  buffer.displacements.resize(size_);
  int64_t next = 0;
  for (int i = 0; i < size_; ++i) {
    const int peer = uneven && !spec_.blocks_ascend ? size_ - 1 - i : i;
    buffer.counts[peer] = sending ? count(rank_, peer) : count(peer, rank_);
    buffer.displacements[peer] = split ? next : 0;
    next = buffer.displacements[peer] + buffer.counts[peer] + (uneven ? 3 : 0);
  }
  buffer.start = kGuardBytes + offset;
  buffer.end = buffer.start + next * element_;
  buffer.memory = memory_.allocate(buffer.end + kGuardBytes);
}

tutti_buffer_t TestCase::describe(const Buffer& buffer, bool split) const {
  tutti_buffer_t described{.data = buffer.memory.get() + buffer.start, .type = spec_.type};
  described.count = static_cast<int64_t>((buffer.end - buffer.start) / element_);
  if (split && shape_of(spec_).takes_counts) {
    described.counts = buffer.counts.data();
    described.displacements = buffer.displacements.data();
  }
  return described;
}

TestCase::TestCase(const Spec& spec, int rank, int size, Memory& memory)
    : spec_(spec),
      rank_(rank),
      size_(size),
      memory_(memory),
      element_(tutti_type_size(spec.type)),
      call_(tutti_call_of(spec.collective)) {
  if (spec.collective == TUTTI_BARRIER) spec_.count = 0;
  const bool split_input = shape_of(spec).input.block_for_each_rank;
  const bool split_output = shape_of(spec).output.block_for_each_rank;
  lay_out(*input_, split_input, true, spec.input_offset);
  lay_out(*output_, split_output, false, spec.output_offset);
  call_.op = spec.op;
  call_.root = spec.root;
  call_.scale = kScale;
  call_.input = describe(*input_, split_input);
  call_.output = describe(*output_, split_output);
  if (spec.in_place && (rank == spec.root || !shape_of(spec).rooted())) {
    const bool within_input = split_input && !split_output;
    Buffer*& inner = within_input ? output_ : input_;
    inner = within_input ? input_ : output_;
    // Half the ranks say so by the sentinel, and the others by aliasing.
    const int64_t own = split_input == split_output ? 0 : inner->displacements[rank];
    (within_input ? call_.output : call_.input).data =
        rank % 2 == 0 ? kInPlace : inner->memory.get() + inner->start + own * element_;
  }
  refill();
}

void TestCase::refill() {
  ++pass_;
  const auto block = [&](Buffer& buffer, std::vector<std::byte>& bytes, bool split, int peer) {
    return bytes.data() + buffer.start + buffer.displacements[split ? peer : rank_] * element_;
  };
  for (Buffer& each : buffers_) each.before.assign(each.end + kGuardBytes, kPoison);
  const bool from_root = shape_of(spec_).input.root_only;
  const bool split_input = shape_of(spec_).input.block_for_each_rank;
  for (int to = 0; to < (split_input ? size_ : 1) && (!from_root || rank_ == spec_.root); ++to) {
    write_block(rank_, to, block(*input_, input_->before, split_input, to));
  }
  for (Buffer& each : buffers_) {
    each.after = each.before;
    memory_.copy(each.memory.get(), each.before.data(), each.before.size());
  }
  if (shape_of(spec_).output.root_only && rank_ != spec_.root) return;
  if (contains(kReductions, spec_.collective)) {
    return write_reduction(block(*output_, output_->after, false, 0));
  }
  for (int from = 0; from < size_; ++from) {
    if (from_root && from != spec_.root) continue;
    write_block(from, rank_, block(*output_, output_->after, !from_root, from));
  }
}

testing::AssertionResult TestCase::holds(const Buffer& buffer,
                                         const std::vector<std::byte>& expected,
                                         bool skip_data) const {
  std::vector<std::byte> got(expected.size());
  memory_.copy(got.data(), buffer.memory.get(), got.size());
  if (skip_data)
    std::memcpy(&got[buffer.start], &expected[buffer.start], buffer.end - buffer.start);
  if (std::memcmp(got.data(), expected.data(), got.size()) == 0) return testing::AssertionSuccess();
  const size_t at = std::ranges::mismatch(got, expected).in1 - got.begin();
  return testing::AssertionFailure()
         << tutti_collective_name(spec_.collective) << " of " << spec_.count << " "
         << tutti_type_name(spec_.type) << ", " << tutti_op_name(spec_.op) << ", root "
         << spec_.root << (spec_.in_place ? ", in place" : "") << ", offsets " << spec_.input_offset
         << " and " << spec_.output_offset << ", pass " << pass_ << ": byte "
         << static_cast<int64_t>(at - buffer.start) << " of the "
         << (&buffer == output_ ? "output" : "input") << " is " << static_cast<int>(got[at])
         << ", not " << static_cast<int>(expected[at]);
}

testing::AssertionResult TestCase::solved() const {
  const auto first = holds(buffers_[0], buffers_[0].after, false);
  return first ? holds(buffers_[1], buffers_[1].after, false) : first;
}

testing::AssertionResult TestCase::in_bounds() const {
  const auto first = holds(*input_, input_->before, input_ == output_);
  return first ? holds(*output_, output_->before, true) : first;
}

testing::AssertionResult TestCase::untouched() const {
  const auto first = holds(*input_, input_->before, false);
  return first ? holds(*output_, output_->before, false) : first;
}

}  // namespace tutti::test
