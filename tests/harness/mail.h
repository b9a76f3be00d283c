// The reference for messages: one rank's sends and receives, and what they must hold afterwards.
#pragma once

#include <random>
#include <vector>

#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

struct Letter {
  int from = 0;
  int to = 1;
  int64_t count = 1;
  int tag = 0;
  tutti_type_t type = TUTTI_UINT8;
};

// The same on all ranks that pass the same `random`. Tags repeat, and some letters are empty.
std::vector<Letter> random_letters(std::mt19937& random, int size, int64_t max_bytes, bool to_self);

// Data differs by letter, position and pass. Buffers lie at any alignment, between guard bytes.
class Mail {
 public:
  Mail(const std::vector<Letter>& letters, int rank, Memory& memory = host_memory());

  // In the letters' order.
  const std::vector<tutti_call_t>& calls() const { return calls_; }
  // With the receives first, and their tags in falling order.
  std::vector<tutti_call_t> shuffled_calls() const;

  // Writes the next pass's inputs and poisons the outputs.
  void refill();
  testing::AssertionResult delivered() const { return holds(true); }
  testing::AssertionResult untouched() const { return holds(false); }

 private:
  struct Part {
    size_t letter;
    size_t at;
    size_t bytes;
    bool sends;
  };

  std::vector<std::byte> image(bool delivered) const;
  testing::AssertionResult holds(bool delivered) const;

  Memory& memory_;
  std::vector<Part> parts_;
  size_t bytes_ = 0;
  std::shared_ptr<std::byte> data_;
  std::vector<tutti_call_t> calls_;
  uint32_t pass_ = 0;
};

RequestPtr prepare_all(const TeamPtr& team, const std::vector<tutti_call_t>& calls);
// Starts each call as a request of its own, and then waits for them from last to first.
void run_apart(const TeamPtr& team, const std::vector<tutti_call_t>& calls);

}  // namespace tutti::test
