// All that the core asks of CUDA. A build without CUDA has a runtime that finds no GPU.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace tutti {

// Where a pointer leads.
struct Place {
  enum Kind { pageable, pinned, managed, device } kind = pageable;
  int ordinal = -1;  // for `device`
};

// A stream's write to, or wait for at least or just `value` in, a word that the GPU can address.
struct StreamMemOp {
  enum Kind { write, wait, wait_equal } kind;
  uint64_t* word;
  uint64_t value;
};

// Keeps host memory pinned, and may outlive its Gpu. It points to the address that kernels use.
using HostRegistration = std::unique_ptr<void, std::function<void(void*)>>;

// A stream, and the context that its work runs in.
struct StreamInfo {
  int ordinal = -1;      // negative for a default stream of a primary context, which any GPU takes
  uint64_t green = 0;    // the id of its green context, if it has one
  int green_sms = 0;     // the SMs in that
  bool foreign = false;  // its context is neither a primary nor a green one
  bool capturing = false;
  uint64_t id = 0;  // as Gpu::stream_id gives it; 0 where that has yet to be asked
};

// A point in a stream that the host can ask about. It may outlive its Gpu. One thread may ask while
// another sets it.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(tutti_stream_t stream) = 0;
  // In a capture: each launch of the graph sets it, to the last of the places given.
  virtual void record_in_replays(tutti_stream_t stream) = 0;
  virtual bool reached() const = 0;  // throws if the GPU has faulted
  // Makes `stream` wait for where the event is now. If that is in a capture, the stream joins it.
  virtual void make_wait(tutti_stream_t stream) const = 0;
  // In a capture: each launch of the graph waits here for where the event is at that launch.
  virtual void make_replays_wait(tutti_stream_t stream) const = 0;
};

struct Capture {
  static constexpr size_t kMaxOpen = 8;  // with calls of one team, whose state is kept

  uint64_t id = 0;           // never reused
  bool conditional = false;  // it makes the body of an IF, WHILE or SWITCH node
  bool takes_events = false;
};

// One team's hold on one GPU. Its functions work on any thread, whichever device is current there.
class Gpu {
 public:
  static constexpr size_t kMaxOps = 32;  // in one signal

  virtual ~Gpu() = default;

  virtual int ordinal() const = 0;
  virtual std::string uuid() const = 0;
  // It changes with cudaDeviceReset.
  virtual uint64_t context_id() const { return ordinal(); }
  virtual bool under_mps() const = 0;
  // Whether it is on a switch that multicasts, and so reduces.
  virtual bool has_multicast() const { return false; }
  // Nothing where this process cannot see the other GPU.
  virtual std::optional<bool> can_access(const std::string& other_uuid) const = 0;

  // For another library's calls: this GPU is the thread's current one while `work` runs.
  virtual void with_current(const std::function<void()>& work) const = 0;

  // The team's private stream, and whether it has run dry. Throws if the GPU has faulted.
  virtual tutti_stream_t stream() const = 0;
  virtual bool idle() const = 0;
  // On driver 580, making every 43rd stream of a context waits for all work on the GPU, which may
  // itself be waiting for the team that is being set up. So spares are made while nothing waits.
  // They are few, as each takes half a MiB of the GPU's memory.
  virtual void make_spare_streams() {}
  // Waits for all of this process's work on the GPU.
  virtual void finish_all() = 0;
  // Unlike a handle, it is never reused and tells threads' default streams apart.
  virtual uint64_t stream_id(tutti_stream_t stream) const = 0;

  virtual std::unique_ptr<Event> event() = 0;
  virtual HostRegistration pin(void* data, size_t bytes) = 0;
  virtual void copy(tutti_stream_t stream, void* to, const void* from, size_t bytes) = 0;
  // A copy from pinned memory that does not wait for this process's time slice.
  virtual void upload(tutti_stream_t stream, void* to, const void* from, size_t bytes) = 0;
  virtual void signal(tutti_stream_t stream, std::span<const StreamMemOp> ops) = 0;

  // For a stream that is being captured.
  virtual Capture capture_of(tutti_stream_t stream) = 0;
};

// Runs `work`, a library's calls, with one GPU current, and undoes what they do to the context's
// flags. It may outlive all teams.
using GuestScope = std::function<void(const std::function<void()>& work)>;

class GpuRuntime {
 public:
  virtual ~GpuRuntime() = default;

  // These three start neither CUDA nor a context.
  virtual Place locate(const void* data) = 0;
  virtual int current_ordinal() = 0;  // the thread's GPU
  virtual StreamInfo info_of(tutti_stream_t stream) = 0;

  // A default stream's handle means the current context's, and CUDA's runtime and NCCL make the
  // primary one current. So for a green context's default stream, this gives a stream of that
  // context which follows it, and which it waits for once that is let go. Null for its other
  // streams.
  virtual std::shared_ptr<CUstream_st> fork_default_stream(tutti_stream_t /*stream*/) {
    return nullptr;
  }

  virtual std::unique_ptr<Gpu> open(int ordinal) = 0;
  virtual GuestScope guest_scope(int /*ordinal*/) {
    return [](const auto& work) { work(); };
  }
  // Device memory that other processes can map.
  virtual std::shared_ptr<void> allocate(int ordinal, size_t bytes) = 0;
  // The same by cudaMalloc, which every library knows how to share.
  virtual std::shared_ptr<void> allocate_plain(int ordinal, size_t bytes) {
    return allocate(ordinal, bytes);
  }
  // Any device memory.
  virtual std::shared_ptr<void> allocate_scratch(int ordinal, size_t bytes) {
    return allocate(ordinal, bytes);
  }
};

GpuRuntime& system_gpu_runtime();

// For a process that cannot use CUDA, for the reason `why`.
std::unique_ptr<GpuRuntime> absent_gpu_runtime(std::string why);

}  // namespace tutti
