// The reference for every collective: one rank's buffers, and what they must hold afterwards.
// Data differs by rank, position and pass. Outputs are poisoned, and guard bytes surround all.
#pragma once

#include <gtest/gtest.h>
#include <tutti/tutti.h>

#include <cstdint>
#include <memory>
#include <random>
#include <vector>

namespace tutti::test {

// The host's memory. Other kinds override it. Each function has ended when it returns.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual std::shared_ptr<std::byte> allocate(size_t bytes);
  virtual void copy(void* to, const void* from, size_t bytes);
};

Memory& host_memory();

struct Spec {
  tutti_collective_t collective = TUTTI_ALLGATHER;
  int64_t count = 1;  // in one block; a v-collective's blocks have up to that many
  tutti_type_t type = TUTTI_UINT8;
  tutti_op_t op = TUTTI_SUM;
  int root = 0;
  bool in_place = false;
  size_t input_offset = 0;  // bytes from an aligned address
  size_t output_offset = 0;
  int64_t least_count = 0;     // in a block of a v-collective
  bool blocks_ascend = false;  // in its buffers
};

// The same on all ranks that pass the same `random`, but for the offsets and the blocks' order.
Spec random_spec(std::mt19937& random, tutti_collective_t collective, int rank, int size,
                 int64_t max_bytes);

class TestCase {
 public:
  TestCase(const Spec& spec, int rank, int size, Memory& memory = host_memory());

  const tutti_call_t& call() const { return call_; }
  // Writes the next pass's input and poisons the output.
  void refill();
  testing::AssertionResult solved() const;
  // After a failed call: nothing outside the output has changed.
  testing::AssertionResult in_bounds() const;
  testing::AssertionResult untouched() const;

 private:
  struct Buffer {
    std::vector<int64_t> counts;  // by rank
    std::vector<int64_t> displacements;
    size_t start = 0;  // of the data, in bytes
    size_t end = 0;
    std::shared_ptr<std::byte> memory;
    std::vector<std::byte> before;
    std::vector<std::byte> after;
  };

  int64_t count(int from, int to) const;
  void write_block(int from, int to, std::byte* data) const;
  void write_reduction(std::byte* data) const;
  void lay_out(Buffer& buffer, bool split, bool sending, size_t offset);
  tutti_buffer_t describe(const Buffer& buffer, bool split) const;
  testing::AssertionResult holds(const Buffer& buffer, const std::vector<std::byte>& expected,
                                 bool skip_data) const;

  Spec spec_;
  int rank_;
  int size_;
  Memory& memory_;
  size_t element_;
  uint64_t pass_ = 0;
  Buffer buffers_[2];
  Buffer* input_ = &buffers_[0];
  Buffer* output_ = &buffers_[1];
  tutti_call_t call_;
};

}  // namespace tutti::test
