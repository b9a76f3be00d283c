#include "core/progress/completion_event.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "support/error.h"

namespace tutti {
namespace {

struct CompletionEvents {
  struct Entry {
    std::weak_ptr<CompletionEvent> end;
    int ordinal;
    const void* team;
  };

  template <class Counts>
  bool all_reached(Counts counts) {
    std::vector<std::shared_ptr<CompletionEvent>> ends;
    std::unique_lock lock(mutex);
    std::erase_if(entries, [](const Entry& each) { return each.end.expired(); });
    for (const Entry& each : entries) {
      if (counts(each)) ends.push_back(each.end.lock());
    }
    lock.unlock();
    return std::ranges::all_of(ends, [](const auto& end) { return !end || end->reached(); });
  }

  std::mutex mutex;
  std::vector<Entry> entries;
};

CompletionEvents& completion_events() {
  static auto* const all = new CompletionEvents;  // teams outlive statics
  return *all;
}

}  // namespace

std::shared_ptr<CompletionEvent> CompletionEvent::make(Gpu& gpu, const void* team) {
  auto end = std::make_shared<CompletionEvent>(gpu.event());
  const std::scoped_lock lock(completion_events().mutex);
  completion_events().entries.push_back({end, gpu.ordinal(), team});
  return end;
}

bool CompletionEvent::gpu_is_quiet(int ordinal) {
  return completion_events().all_reached([&](const auto& each) { return each.ordinal == ordinal; });
}

bool CompletionEvent::team_is_quiet(const void* team) {
  return completion_events().all_reached([&](const auto& each) { return each.team == team; });
}

bool CompletionEvent::reached() const try {
  return !issuing_.load(std::memory_order_acquire) && event_->reached();
} catch (const Error&) {
  return true;
}

}  // namespace tutti
