// How the 64 MiB that a process may pin to stage device data for a network are shared out. Any
// thread may call these.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "memory/gpu.h"
#include "support/arithmetic.h"
#include "support/lock.h"

namespace tutti {

// Counts `amount` in `total` for as long as the result lives.
inline std::shared_ptr<void> counted(std::atomic<size_t>& total, size_t amount) {
  total += amount;
  return {&total, [&total, amount](void* /*same*/) { total -= amount; }};
}

class PinnedBudget {
 public:
  constexpr explicit PinnedBudget(size_t bytes) : bytes_(bytes) {}

  size_t left() const { return bytes_ - std::min<size_t>(taken_, bytes_); }
  // Even past the budget.
  std::shared_ptr<void> take(size_t bytes) { return counted(taken_, bytes); }
  // Null where they do not fit.
  std::shared_ptr<void> try_take(size_t bytes) {
    std::shared_ptr<void> share = take(bytes);
    return taken_ <= bytes_ ? share : nullptr;
  }

 private:
  size_t bytes_;
  std::atomic<size_t> taken_ = 0;
};

inline PinnedBudget budget_for_rounds{40 * kMiB};    // of long collectives
inline PinnedBudget budget_for_reserves{8 * kMiB};   // of teams, for their short collectives
inline PinnedBudget budget_for_pieces{12 * kMiB};    // of long sends and receives
inline PinnedBudget budget_for_short_ops{4 * kMiB};  // of pairs

// The one Pool of the GPU's context, which lasts as long as anyone holds it. It begins empty, as
// CUDA may wait for the GPU and so is not called under this lock.
template <class Pool>
std::shared_ptr<Pool> pool_of(const Gpu& gpu) {
  static auto* const pools = new Guarded<std::map<uint64_t, std::weak_ptr<Pool>>>;
  const uint64_t context = gpu.context_id();
  const auto all = pools->lock();
  std::shared_ptr<Pool> pool = (*all)[context].lock();
  if (!pool) (*all)[context] = pool = std::make_shared<Pool>();
  return pool;
}

}  // namespace tutti
