#include "tl/cuda/registry.h"

#include <algorithm>

#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

Task Registry::add(Extent buffer, Window* window, Registration*& added) {
  const size_t index = std::find(entries_.begin(), entries_.end(), nullptr) - entries_.begin();
  if (index == kMaxRegistrations) {
    throw SetUpFailed(fmt::format("a team holds at most {} registrations", kMaxRegistrations));
  }
  auto entry = std::make_unique<MappedBuffers>(setup_, buffer);
  Addresses shifts{};
  co_await entry->map(shifts);
  std::vector<OobMessage> all;
  Gpu& gpu = setup_.team.device.gpu();
  co_await setup_.step("a registration", all, [&] {
    gpu.copy(gpu.stream(), window->shifts[index], shifts.data(), sizeof shifts);
  });
  added = entry.get();
  entries_.resize(std::max(entries_.size(), index + 1));
  entries_[index] = std::move(entry);
}

Task Registry::remove(const Registration* registration) {
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (!entries_[index] || (registration && entries_[index].get() != registration)) continue;
    // The step's name holds the index, so ranks that end different registrations are told.
    const std::string step = fmt::format("the end of registration {}", index);
    const OobMessage nothing;
    co_await setup_.team.oob.agree(step, nothing);
    co_await entries_[index]->unmap();
    entries_[index].reset();
  }
}

int Registry::find(Extent all) const {
  for (size_t index = 0; all.bytes > 0 && index < entries_.size(); ++index) {
    if (entries_[index] && entries_[index]->holds(all)) return static_cast<int>(index);
  }
  return -1;
}

// A rank that has none of what the peers use has to guess what they do, and goes by its other
// buffer.
void Registry::look_up(const Exchange& exchange, KernelArgs& work) const {
  if (entries_.empty() || !can_zero_copy(setup_.team.info.rank, work.protocol(), exchange)) return;
  const int input = find(bounds(exchange.sends));
  const int output = find(bounds(exchange.receives));
  const bool has_output = work.receives.bytes > 0;
  const bool needs_input = work.protocol() == Protocol::split ||
                           (work.writes_peers ? !has_output : work.sends.bytes > 0);
  const bool needs_output = work.writes_peers ? has_output : !needs_input;
  work.registered = (!needs_input || input >= 0) && (!needs_output || output >= 0);
  work.input_registration = std::max(input, 0);
  work.output_registration = std::max(output, 0);
}

}  // namespace tutti::cuda_tl
