// The short way of reading a call's arguments gives what the general one does.
#include <gtest/gtest.h>

#include <random>

#include "core/ops/even_call.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

// Often right, and otherwise wrong in any way.
tutti_call_t random_even_call(std::mt19937& random, int size, std::byte* memory) {
  const auto one_in = [&](unsigned chances) { return random() % chances == 0; };
  tutti_call_t call = tutti_call_of(static_cast<tutti_collective_t>(random() % 17));
  call.op = static_cast<tutti_op_t>(random() % 13);
  call.root = static_cast<int>(random() % (size + 2)) - 1;
  const auto type = static_cast<tutti_type_t>(random() % 15);
  const int64_t count = static_cast<int64_t>(random() % 5) - 1;
  static constexpr int64_t kCounts[4] = {};
  for (tutti_buffer_t* each : {&call.input, &call.output}) {
    each->data = one_in(6) ? kInPlace : one_in(20) ? nullptr : memory + random() % 5 * 24;
    each->count = count * (one_in(2) ? size : 1) + (one_in(20) ? 1 : 0);
    each->type = one_in(20) ? TUTTI_FLOAT32 : type;
    each->memory = static_cast<tutti_memory_t>(one_in(20) ? 4 : 0);
    (one_in(2) ? each->counts : each->displacements) = one_in(20) ? kCounts : nullptr;
  }
  return call;
}

TEST(EvenCalls, AreReadAsAnyOthers) {
  std::mt19937 random(1);
  std::byte memory[256];
  tutti::Call quick;
  tutti::Call general;
  int taken = 0;
  for (int i = 0; i < 30'000 && !HasFailure(); ++i) {
    const int size = 1 + i % 4;
    const int rank = static_cast<int>(random() % size);
    const tutti_call_t call = random_even_call(random, size, memory);
    EvenCall even;
    if (!read_even_call(call, rank, size, even)) continue;
    expand(even, size, quick);
    ++taken;
    ASSERT_NO_THROW(read_call(call, rank, size, general)) << i;
    const auto all_of = [](const tutti::Call& read) {
      const auto op_of = [](const auto& spec) { return spec ? spec->op * 100 + spec->type : -1; };
      return std::tuple(read.exchange.signature, read.exchange.sends, read.exchange.receives,
                        op_of(read.exchange.reduction), op_of(read.key.reduction),
                        read.key.collective, read.key.size, read.bytes, read.longest, read.input,
                        read.output);
    };
    EXPECT_TRUE(all_of(quick) == all_of(general)) << i;
  }
  EXPECT_GT(taken, 1000);
}

}  // namespace
}  // namespace tutti::test
