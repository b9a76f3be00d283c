// Keeps the launches of graphs and the calls outside them in the order issued, as NCCL does. It
// serves one sequence: a team's collectives, or its messages one way between two ranks.
//
// A graph waits for two events before its first call, and records one of them behind its last. So
// the cost is the same for any number of calls. One thread issues at a time.
#pragma once

#include <atomic>
#include <deque>

#include "core/progress/completion_event.h"

namespace tutti {

class GraphOrder {
 public:
  GraphOrder(Gpu& gpu, const void* team)
      : gpu_(gpu),
        eager_(CompletionEvent::make(gpu, team)),
        replays_(CompletionEvent::make(gpu, team)) {}

  // The issuer sets it behind each call outside graphs.
  const std::shared_ptr<CompletionEvent>& eager_end() const { return eager_; }

  // On any thread.
  bool has_graphs() const { return has_graphs_.load(std::memory_order_relaxed); }
  bool replays_have_ended() const { return !has_graphs() || replays_->reached(); }

  // Before a call outside graphs.
  void follow_replays(tutti_stream_t stream) const {
    if (has_graphs()) replays_->event().make_wait(stream);
  }

  // Around a captured call. It follows the one before it in the same graph, on any stream.
  void begin_captured(tutti_stream_t stream, const Capture& capture);
  void end_captured(tutti_stream_t stream, const Capture& capture);

 private:
  struct Chain {
    uint64_t capture;
    std::unique_ptr<Event> latest_call;
  };

  Chain* chain_of(const Capture& capture);

  Gpu& gpu_;
  std::shared_ptr<CompletionEvent> eager_;
  std::shared_ptr<CompletionEvent> replays_;
  std::atomic<bool> has_graphs_ = false;
  std::deque<Chain> chains_;
};

}  // namespace tutti
