// The receives that are posted on one wire. They end as their messages come, in any order of tags,
// and a look costs the same however many wait. Callers' threads and both service threads use it.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <span>

#include "core/carrier.h"
#include "core/profiler_range.h"
#include "core/runner.h"
#include "core/tag_matcher.h"
#include "support/lock.h"

namespace tutti {

// Receives that were posted together.
struct PostedLeg {
  std::list<PostedLeg>::iterator place;
  std::atomic<int>* pending = nullptr;  // its owner's count, which includes it until it ends
  size_t missing = 0;                   // messages
  const Label* label = nullptr;         // null where its owner keeps the deadline
  std::optional<ProfilerRange> range;

  // It was first seen in the wait that followed so many moves, when that had lasted so long.
  std::optional<uint64_t> seen_after;
  double seen_at = 0;
};

// An error fails the team, and a failed team's receives all end.
class RecvQueue {
 public:
  RecvQueue(Health& health, Wire& wire, int rank, int peer)
      : health_(health), wire_(wire), peer_(peer), matcher_(rank, peer), runner_(health) {}

  // Whether the leg receives into host memory alone, so that nothing is left to do once it has.
  static bool can_post(const Leg& leg);
  // Returns at once. The leg counts among its request's `in_lanes` until it has ended.
  void post(const Leg& leg);
  // Posts them and waits. The memory is not touched once the task has ended or is destroyed.
  Task receive(std::span<const Message> messages);

  bool empty() const { return length_.load(std::memory_order_acquire) == 0; }
  // Takes what has come. Gives way to another thread that is at it. True if anything moved.
  bool advance();
  // For a failed team. Once it returns, no receive's memory is touched.
  void cancel();

 private:
  void add(std::span<const Message> messages, std::atomic<int>& pending, const Leg* leg);

  // These need the mutex.
  void end(PostedLeg& leg);
  void end_all();
  void check_deadlines(double waited);

  Health& health_;
  Wire& wire_;
  int peer_;

  Lock mutex_;
  std::list<PostedLeg> legs_;  // oldest first
  std::list<PostedLeg> spares_;
  std::atomic<size_t> length_ = 0;
  std::atomic<uint64_t> moves_ = 0;
  TagMatcher matcher_;
  Runner runner_;
};

}  // namespace tutti
