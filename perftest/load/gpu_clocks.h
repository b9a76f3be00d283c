// The GPUs' clocks, and what holds them down, from NVML. Nothing here changes a setting.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/device.h"
#include "common/library.h"
#include "results/results.h"

namespace tutti::perftest {

struct GpuClocks {
  unsigned sm = 0;  // MHz
  unsigned highest_sm = 0;
  unsigned memory = 0;
  unsigned long long reasons = 0;  // NVML's nvmlClocksEventReason bits

  bool operator==(const GpuClocks&) const = default;
};

// Starts with "clocks moved" if they differ.
std::string describe(const GpuClocks& before, const GpuClocks& after);

// Both functions throw the reason if NVML does not answer.
class ClockReader {
 public:
  explicit ClockReader(const GpuFacts& gpu, const char* file = "libnvidia-ml.so.1");
  GpuClocks read() const;

 private:
  SharedLibrary library_;
  void* gpu_ = nullptr;
};

struct ClockReport {
  std::string text;
  std::vector<results::Figure> figures;
};

// One rank on each GPU reads for it. Both functions are collective.
class ClockWatch {
 public:
  ClockWatch(World& world, const Gpu& gpu);

  // NVML shares the driver with the calls, so it is read only just before and just after `work`.
  // Gives the lowest clocks and all reasons of any GPU.
  ClockReport around(const std::function<void()>& work);

 private:
  GpuClocks read_all();

  World& world_;
  std::optional<ClockReader> reader_;
  std::string error_;
};

}  // namespace tutti::perftest
