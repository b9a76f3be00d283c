#include "api/gate.h"

#include <gtest/gtest.h>

namespace tutti::test {
namespace {

// A wait for a request keeps its refused pass until the team is destroyed, which waits for the gate
// to empty.
TEST(Gate, AThreadThatIsRefusedAsItShutsIsNotInside) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (std::chrono::steady_clock::now() < end && !HasFailure()) {
    Gate gate;
    gate.open();
    std::atomic<bool> has_entered = false;
    const std::jthread user([&] {
      for (;; has_entered = true) {
        const Gate::Pass pass(gate);
        if (pass) continue;
        EXPECT_TRUE(gate.empty());
        return;
      }
    });
    while (!has_entered) std::this_thread::yield();
    gate.shut();
  }
}

}  // namespace
}  // namespace tutti::test
