#include "load/gpu_clocks.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/flags.h"

namespace tutti::perftest {
namespace {

constexpr int kSmClock = 1;      // NVML_CLOCK_SM
constexpr int kMemoryClock = 2;  // NVML_CLOCK_MEM

// By bit.
constexpr std::array kReasonNames{"idle",
                                  "application clocks",
                                  "power cap",
                                  "hardware slowdown",
                                  "sync boost",
                                  "software thermal slowdown",
                                  "hardware thermal slowdown",
                                  "power brake",
                                  "display clock",
                                  "board limit",
                                  "reliability"};

std::string reasons_text(unsigned long long reasons) {
  Words names;
  for (size_t bit = 0; bit < kReasonNames.size(); ++bit) {
    if ((reasons >> bit & 1) != 0) names.emplace_back(kReasonNames.at(bit));
  }
  if (const auto others = reasons >> kReasonNames.size() << kReasonNames.size(); others != 0) {
    names.push_back(fmt::format("{:#x}", others));
  }
  return names.empty() ? "none" : join(names, ", ");
}

template <class Value>
std::string change_text(const Value& before, const Value& after) {
  return before == after ? fmt::format("{}", after) : fmt::format("{} -> {}", before, after);
}

std::string uuid_text(const GpuFacts& gpu) {
  std::string text = "GPU";
  for (size_t i = 0; i < gpu.uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(gpu.uuid.at(i)));
  }
  return text;
}

}  // namespace

std::string describe(const GpuClocks& before, const GpuClocks& after) {
  return fmt::format("clocks {}: SM {} of {} MHz, memory {} MHz; throttle reasons: {}",
                     before == after ? "steady" : "moved", change_text(before.sm, after.sm),
                     after.highest_sm, change_text(before.memory, after.memory),
                     change_text(reasons_text(before.reasons), reasons_text(after.reasons)));
}

ClockReader::ClockReader(const GpuFacts& gpu, const char* file) : library_(load_library(file)) {
  call_in(library_, "nvmlInit_v2");
  call_in(library_, "nvmlDeviceGetHandleByUUID", uuid_text(gpu).c_str(), &gpu_);
}

GpuClocks ClockReader::read() const {
  GpuClocks clocks;
  call_in(library_, "nvmlDeviceGetClockInfo", gpu_, kSmClock, &clocks.sm);
  call_in(library_, "nvmlDeviceGetClockInfo", gpu_, kMemoryClock, &clocks.memory);
  call_in(library_, "nvmlDeviceGetCurrentClocksEventReasons", gpu_, &clocks.reasons);
  call_in(library_, "nvmlDeviceGetMaxClockInfo", gpu_, kSmClock, &clocks.highest_sm);
  return clocks;
}

ClockWatch::ClockWatch(World& world, const Gpu& gpu) : world_(world) {
  const GpuFacts mine = gpu.facts();
  const std::vector<GpuFacts> all = world.allgather(mine);
  const bool reads =
      std::ranges::find(all, mine.uuid, &GpuFacts::uuid) - all.begin() == world.rank();
  error_ = world.attempt([&] {
    if (reads) reader_.emplace(mine);
  });
}

ClockReport ClockWatch::around(const std::function<void()>& work) {
  const GpuClocks before = read_all();
  work();
  const GpuClocks after = read_all();
  if (!error_.empty()) return {fmt::format("clocks unknown: {}", error_)};
  return {describe(before, after),
          {{"sm_clock_before", static_cast<double>(before.sm), "MHz"},
           {"sm_clock", static_cast<double>(after.sm), "MHz"},
           {"memory_clock", static_cast<double>(after.memory), "MHz"},
           {"throttle_reasons", static_cast<double>(before.reasons | after.reasons), "bits"}}};
}

GpuClocks ClockWatch::read_all() {
  if (!error_.empty()) return {};
  GpuClocks lowest{.sm = ~0U, .highest_sm = ~0U, .memory = ~0U};
  world_.barrier();  // all calls have ended
  error_ = world_.attempt([&] {
    if (reader_) lowest = reader_->read();
  });
  for (const GpuClocks& each : world_.allgather(lowest)) {
    lowest = {std::min(lowest.sm, each.sm), std::min(lowest.highest_sm, each.highest_sm),
              std::min(lowest.memory, each.memory), lowest.reasons | each.reasons};
  }
  return lowest;
}

}  // namespace tutti::perftest
