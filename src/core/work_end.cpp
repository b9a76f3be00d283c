#include "core/work_end.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "support/error.h"

namespace tutti {
namespace {

struct WorkEnds {
  struct Entry {
    std::weak_ptr<WorkEnd> end;
    int ordinal;
    const void* team;
  };

  template <class Counts>
  bool all_reached(Counts counts) {
    std::vector<std::shared_ptr<WorkEnd>> ends;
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

WorkEnds& work_ends() {
  static auto* const all = new WorkEnds;  // teams outlive statics
  return *all;
}

}  // namespace

std::shared_ptr<WorkEnd> WorkEnd::make(Gpu& gpu, const void* team) {
  auto end = std::make_shared<WorkEnd>(gpu.marker());
  const std::scoped_lock lock(work_ends().mutex);
  work_ends().entries.push_back({end, gpu.ordinal(), team});
  return end;
}

bool WorkEnd::gpu_is_quiet(int ordinal) {
  return work_ends().all_reached([&](const auto& each) { return each.ordinal == ordinal; });
}

bool WorkEnd::team_is_quiet(const void* team) {
  return work_ends().all_reached([&](const auto& each) { return each.team == team; });
}

bool WorkEnd::reached() const try {
  return !issuing_.load(std::memory_order_acquire) && marker_->reached();
} catch (const Error&) {
  return true;
}

}  // namespace tutti
