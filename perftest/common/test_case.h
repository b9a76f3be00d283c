// One call of one size: its arguments, its data and the check of its result.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/collectives.h"
#include "common/device.h"
#include "common/norm_case.h"
#include "common/pattern.h"

namespace tutti::perftest {

struct CallSpec {
  const Collective* collective = &kCollectives[TUTTI_ALLREDUCE];
  tutti_type_t type = TUTTI_FLOAT32;
  tutti_op_t op = TUTTI_SUM;
  bool in_place = false;
  int32_t root = 0;
  int64_t count = 0;       // elements in one block
  int64_t row_length = 0;  // of a fused call; it divides `count`
};

// A rank's buffers, with room for guard bytes around the largest call.
struct Workspace {
  struct Buffer {
    Allocation memory{nullptr, nullptr};
    size_t bytes = 0;
  };
  Buffer input;
  Buffer output;
  Buffer normalized;    // for fused calls alone, whose new residual is in `output`
  uint64_t passes = 0;  // no two loads of a workspace write the same data

  std::vector<Bytes> buffers() const;
};

// Has room for each of `specs`. Throws a UsageError if a size overflows.
Workspace make_workspace(const std::vector<CallSpec>& specs, int32_t ranks,
                         const std::function<Allocation(size_t bytes)>& allocate);

class TestCase {
 public:
  TestCase(const CallSpec& spec, int32_t rank, int32_t ranks, Device& device, Workspace& workspace);
  // The call points into this object.
  TestCase(const TestCase&) = delete;
  TestCase& operator=(const TestCase&) = delete;

  const tutti_call_t& call() const { return call_; }
  // Whether many calls in a row leave what one call does.
  bool repeatable() const;
  // Empty where this rank sends nothing.
  Bytes input() const { return inputs_.empty() ? Bytes() : inputs_.front().bytes; }
  // A whole period of what load() wrote there.
  std::vector<std::byte> input_tile() const { return pattern_.tile({rank_, 0}, Pattern::kPeriod); }

  // Writes new inputs, poisons the output and sets the guard bytes.
  void load();
  // What is wrong on this rank since load(), if a call ran in between; "" if nothing is.
  std::string find_fault() const;

 private:
  struct Block {
    Bytes bytes;
    Source source;
    int64_t first;  // its place in its buffer, in elements
  };
  struct Guard {
    Bytes bytes;
    std::string where;
  };

  tutti_buffer_t describe(Side side, std::byte* data) const;
  std::byte* claim(const Workspace::Buffer& buffer, Side side, const char* name);
  Bytes add_guards(const Workspace::Buffer& buffer, size_t bytes, const char* name);
  void list_blocks(std::byte* input, std::byte* output);
  std::string find_fault(const Block& block, const char* buffer) const;

  CallSpec spec_;
  int32_t rank_;
  int32_t ranks_;
  size_t block_bytes_;
  Device& device_;
  Workspace& workspace_;
  Pattern pattern_;
  std::vector<int64_t> counts_;
  std::vector<int64_t> displacements_;
  tutti_call_t call_;
  std::vector<Block> inputs_;
  std::vector<Block> outputs_;
  std::vector<Guard> guards_;
  std::optional<NormCase> norm_;
};

}  // namespace tutti::perftest
