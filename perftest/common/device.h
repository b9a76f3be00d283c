// Where a rank's buffers live: the host or a GPU.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/team.h"

namespace tutti::perftest {

struct MemoryKind {
  const char* name;
  tutti_memory_t memory;
};
inline constexpr std::array<MemoryKind, 3> kMemoryKinds{{
    {"host", TUTTI_MEMORY_HOST},
    {"cuda", TUTTI_MEMORY_CUDA},
    {"cuda-mng", TUTTI_MEMORY_CUDA_MANAGED},
}};

using Allocation = std::unique_ptr<std::byte, void (*)(std::byte*)>;
using Bytes = std::span<std::byte>;
// Host bytes that stand for themselves repeated without end.
using Tile = std::span<const std::byte>;
inline constexpr size_t kMaxTileBytes = size_t{32} << 10;
// What a GPU's thread moves at once.
inline constexpr size_t kVectorBytes = 16;

struct GpuFacts {
  std::array<char, 16> uuid;
  std::array<char, 64> name;
  bool mps;
};

// A GPU with a main stream.
class Gpu {
 public:
  virtual ~Gpu() = default;
  virtual GpuFacts facts() const = 0;
  virtual void use_on_this_thread() const = 0;
  virtual tutti_stream_t stream() const = 0;
  virtual void synchronize() = 0;
  // Records what `work` queues on the stream. The result queues all of it again.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
  virtual void launch_empty_kernel() = 0;
  // Fills `bytes` with `vectors` repeated, from the one at `first` on. Both begin at a vector.
  virtual void launch_write(Bytes bytes, Bytes vectors, unsigned first) = 0;
  // The norm of a fused `call` as a kernel of its own, for sums that lie in its new residual. A row
  // is whole vectors, and an FP8 output has one scale.
  virtual void launch_norm(const tutti_call_t& call) = 0;
  // Has `work` queue on a second stream, which follows the main one. What `meanwhile` queues on the
  // main stream runs beside it, and what comes later waits for both.
  virtual void aside(const std::function<void(tutti_stream_t)>& work,
                     const std::function<void()>& meanwhile) = 0;
  // Has the GPU time what `work` queues on the stream. The result waits, and gives microseconds.
  virtual std::function<double()> timed(const std::function<void()>& work) = 0;
  // Runs `work` between cudaProfilerStart and cudaProfilerStop.
  virtual void profile(const std::function<void()>& work) = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual tutti_memory_t memory() const = 0;
  // Null on the host.
  virtual Gpu* gpu() = 0;
  virtual Allocation allocate(size_t bytes) = 0;

  // These three have ended when they return.
  virtual void fill(Bytes bytes, Tile tile) = 0;
  // An offset, or `bytes.size()` if they match.
  virtual size_t first_difference(Bytes bytes, Tile tile) = 0;
  virtual void read(Bytes bytes, void* to_host) = 0;
};

// Ranks take the GPUs of their node in turn.
std::unique_ptr<Device> open_device(tutti_memory_t memory);

// Writes each cache line of host memory with what it holds, as a program does before a call. An
// input that never changes stays in its readers' caches, which makes reading it from a peer look
// twice as quick as it is.
void rewrite(Bytes bytes);

// How the ranks lie on the GPUs.
struct Placement {
  int ranks_on_a_gpu = 0;  // on the most crowded
  bool mps = false;
  std::string text;  // for a report's header

  bool shared() const { return ranks_on_a_gpu > 1; }
};

// Collective.
Placement find_placement(World& world, Device& device);

// Device memory from tutti_alloc.
Allocation allocate_registrable(size_t bytes);
// Collective. The registration ends with the team.
void register_buffer(tutti_team_t* team, Bytes buffer);

}  // namespace tutti::perftest
