// What the tests in this folder need of a GPU. They are linked twice: with a model of CUDA's
// streams, which runs anywhere and under sanitizers, and with CUDA.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

class Stream {
 public:
  virtual ~Stream() = default;
  virtual tutti_stream_t handle() const = 0;
  virtual void finish() = 0;
  // Delays whatever is queued next.
  virtual void delay(int milliseconds) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  // Records what `issue` queues, and gives a function that replays it on this stream.
  virtual std::function<void()> capture(const std::function<void()>& issue) = 0;
};

Memory& device_memory();
Memory& pinned_memory();
std::unique_ptr<Stream> new_stream();

int gpu_count();
// For this thread's new streams and buffers.
void make_current(int gpu);
// Why the tests cannot run, or "".
std::string why_no_device();
// The same for tl/nccl.
std::string why_no_nccl();
// Those of tl/cuda that can run an allgather, and with `all` the others too.
std::vector<std::string> device_algorithms(bool all);
// For a process that a launcher has started.
void use_device(int rank);
// Runs `body` for each rank, with that rank's GPU current.
void on_devices(int size, const Body& body);

inline bool has_peer_access() { return std::ranges::count(device_algorithms(false), "direct") > 0; }

inline bool launches_block() {
  const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value && std::string(value) == "1";
}

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = why_no_device(); !why.empty()) GTEST_SKIP() << why;
  }
};

// Runs `body` with options for a new team that prefers each algorithm in turn.
inline void for_each_algorithm(
    Rank& rank, const std::function<void(tutti_team_options_t, const std::string&)>& body,
    bool all = false) {
  for (const std::string& algorithm : device_algorithms(all)) {
    SCOPED_TRACE(algorithm);
    const std::string tune = "cuda=@" + algorithm;
    tutti_team_options_t options = rank.options();
    options.tune = tune.c_str();
    body(options, algorithm);
  }
}

}  // namespace tutti::test
