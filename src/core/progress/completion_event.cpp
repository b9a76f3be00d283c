#include "core/progress/completion_event.h"

#include <algorithm>
#include <vector>

#include "support/error.h"
#include "support/lock.h"

namespace tutti {
namespace {

struct ListedEvent {
  std::weak_ptr<CompletionEvent> end;
  int ordinal;
  const void* team;
};

Guarded<std::vector<ListedEvent>>::Access listed_events() {
  static auto* const all = new Guarded<std::vector<ListedEvent>>;  // teams outlive statics
  return all->lock();
}

template <class Counts>
bool all_reached(Counts counts) {
  std::vector<std::shared_ptr<CompletionEvent>> ends;
  if (const auto listed = listed_events()) {
    std::erase_if(*listed, [](const ListedEvent& each) { return each.end.expired(); });
    for (const ListedEvent& each : *listed) {
      if (counts(each)) ends.push_back(each.end.lock());
    }
  }
  return std::ranges::all_of(ends, [](const auto& end) { return !end || end->reached(); });
}

}  // namespace

std::shared_ptr<CompletionEvent> CompletionEvent::make(Gpu& gpu, const void* team) {
  auto end = std::make_shared<CompletionEvent>(gpu.event());
  listed_events()->push_back({end, gpu.ordinal(), team});
  return end;
}

bool CompletionEvent::gpu_is_quiet(int ordinal) {
  return all_reached([&](const auto& each) { return each.ordinal == ordinal; });
}

bool CompletionEvent::team_is_quiet(const void* team) {
  return all_reached([&](const auto& each) { return each.team == team; });
}

bool CompletionEvent::reached() const try {
  return !issuing_.load(std::memory_order_acquire) && event_->reached();
} catch (const Error&) {
  return true;
}

}  // namespace tutti
