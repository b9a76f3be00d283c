// A team's hold on its GPU, which it takes at the first call that needs one. Transports see the
// const functions, which work on any thread once the GPU is attached.
#pragma once

#include <memory>

#include "core/progress/abort_polling.h"
#include "core/progress/completion_event.h"
#include "memory/gpu.h"
#include "support/os.h"

namespace tutti {

struct Platform;

class Device {
 public:
  // A SubTeam's has the `whole` team's above it.
  Device(const Platform& platform, bool early_launch, const Device* whole);

  // Neither does anything a second time. They are for the one thread that is issuing collectives.
  void attach(int ordinal);
  void attach_for_p2p();
  void detach();

  bool is_attached() const { return attached_; }
  bool has_p2p() const { return has_p2p_; }

  GpuRuntime& runtime() const { return runtime_; }
  Gpu& gpu() const { return *gpu_; }
  // The same GPU, with a stream on which nothing waits for a peer.
  Gpu& p2p_gpu() const { return *p2p_gpu_; }
  // The same GPU, with one more stream.
  std::unique_ptr<Gpu> reopen() const { return runtime_.open(gpu_->ordinal()); }
  std::shared_ptr<void> allocate_scratch(size_t bytes) const {
    return runtime_.allocate_scratch(gpu_->ordinal(), bytes);
  }
  // False on a GPU that the build has no code for.
  bool has_kernels() const { return has_kernels_; }
  // As TUTTI_EARLY_LAUNCH asks, where the GPU and the kernels can.
  bool launches_early() const { return launches_early_; }

  // The page through which kernels and host speak, at the host's address and at the GPU's.
  DeviceStatus& status() const { return *reinterpret_cast<DeviceStatus*>(page_.get()); }
  DeviceStatus* status_on_device() const { return static_cast<DeviceStatus*>(pin_.get()); }

  CompletionFlags& completion() const { return whole_.completion_; }
  AbortPolling& abort_polling() const { return abort_polling_; }
  // Stands for the whole team among the process's CompletionEvents.
  const void* owner() const { return &whole_; }

 private:
  const Platform& platform_;
  GpuRuntime& runtime_;
  const Device& whole_;
  bool launches_early_;
  bool has_kernels_ = false;
  Mapping page_ = map_pages(sizeof(DeviceStatus));
  std::unique_ptr<Gpu> gpu_;
  std::unique_ptr<Gpu> p2p_gpu_;
  HostRegistration pin_;
  std::atomic<bool> attached_ = false;
  std::atomic<bool> has_p2p_ = false;
  mutable CompletionFlags completion_{status()};
  mutable AbortPolling abort_polling_{completion_};
};

}  // namespace tutti
