// Which kernels have to read the abort word before their first store.
//
// A step on the host can fail, leave garbage, and not tell the kernels behind
// it. The word lies across PCIe, so a small call that reads it takes several times as long. A
// kernel that finds it set tells those behind it, so of a row of collectives only the first reads.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/progress/completion_flags.h"

namespace tutti {

class AbortPolling {
 public:
  // In place of a capture's id, for a call outside graphs.
  static constexpr uint64_t kEager = UINT64_MAX;

  explicit AbortPolling(const CompletionFlags& completion) : completion_(completion) {}

  // For a channel whose collectives are such steps: a graph may be replayed behind one.
  void expect_steps() { expects_steps_ = true; }
  // For messages that are such steps. They follow no order, so every kernel reads meanwhile.
  void add() { ++messages_; }
  void lift() { --messages_; }

  // A graph cannot know of steps that come after its capture, so each of those needs an epilogue.
  void note_captured_kernel() { has_captured_kernels_ = true; }
  bool steps_need_epilogue() const { return has_captured_kernels_; }

  bool of_message(bool captured) const { return of_all() || may_follow_step(captured); }

  // These two are for the one thread that is issuing collectives.
  bool of_collective(uint64_t capture) const {
    return of_all() || (run_ != capture && may_follow_step(capture != kEager));
  }
  void note_collective(uint64_t capture, uint64_t ticket, bool is_step) {
    if (is_step) {
      expect_steps();
      if (last_step_ != kReplayed) last_step_ = capture == kEager ? ticket : kReplayed;
    }
    const bool unseen_replays = capture == kEager && last_step_ == kReplayed;
    run_ = is_step || unseen_replays ? kNoRun : capture;
  }

 private:
  static constexpr uint64_t kNoRun = kEager - 1;
  // A step in a graph may come again at any time, so its ticket is never reached.
  static constexpr uint64_t kReplayed = UINT64_MAX;

  bool of_all() const { return messages_ > 0 || !completion_.host_is_done(); }
  bool may_follow_step(bool captured) const {
    return captured ? expects_steps_.load() : !completion_.device_reached(last_step_);
  }

  const CompletionFlags& completion_;
  std::atomic<bool> expects_steps_ = false;
  std::atomic<bool> has_captured_kernels_ = false;
  std::atomic<int> messages_ = 0;
  std::atomic<uint64_t> last_step_ = 0;  // its ticket
  uint64_t run_ = kNoRun;                // the capture in which the latest collective was a kernel
};

}  // namespace tutti
