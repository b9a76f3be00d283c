// Where work on a GPU that may wait for peers ends. The process keeps a list of these, because
// CUDA holds up some calls, and other threads' launches with them, until the GPU has run dry.
#pragma once

#include <atomic>
#include <memory>

#include "memory/gpu.h"

namespace tutti {

class CompletionEvent {
 public:
  // `team` is any address that stands for the owner.
  static std::shared_ptr<CompletionEvent> make(Gpu& gpu, const void* team);

  // Whether all such work of this process on that GPU has ended, and all of one team's.
  static bool gpu_is_quiet(int ordinal);
  static bool team_is_quiet(const void* team);

  // While one lives, work is being queued that the event does not cover yet.
  class Issuing {
   public:
    explicit Issuing(CompletionEvent& end) : end_(end) {
      end_.issuing_.store(true, std::memory_order_relaxed);
    }
    Issuing(Issuing&&) = delete;
    ~Issuing() { end_.issuing_.store(false, std::memory_order_release); }

   private:
    CompletionEvent& end_;
  };

  explicit CompletionEvent(std::unique_ptr<Event> event) : event_(std::move(event)) {}

  Event& event() const { return *event_; }
  // On any thread. A GPU that has faulted runs nothing any more.
  bool reached() const;

 private:
  std::unique_ptr<Event> event_;
  std::atomic<bool> issuing_ = false;
};

}  // namespace tutti
