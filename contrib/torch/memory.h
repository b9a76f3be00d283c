// Device memory that can be registered: for single tensors, and as the segments of a MemPool.
#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "interpreter.h"

namespace tutti_torch {

// A team that has registered the memory shares it.
struct Allocation {
  Allocation(int gpu, size_t bytes, bool frees_without_gil = true) : gpu(gpu), bytes(bytes) {
    void* data = nullptr;
    TORCH_CHECK(tutti_alloc(gpu, bytes, &data) == TUTTI_OK, "Tutti: ", tutti_last_error());
    memory.reset(data, [=](void* unused) {
      std::optional<WithoutGil> without_gil;
      if (frees_without_gil) without_gil.emplace();
      release(gpu, unused);
    });
  }

  // It waits for the GPU, as cudaFree would.
  static void release(int gpu, void* data) {
    try {
      const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
      cuda.synchronizeDevice(static_cast<c10::DeviceIndex>(gpu));
    } catch (const c10::Error&) {
      return;  // CUDA has failed or is shutting down, and takes the memory with it
    }
    tutti_free(data);
  }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(memory.get()); }

  int gpu;
  size_t bytes;
  std::shared_ptr<void> memory;
};

// What PyTorch's caching allocator has taken for pools. That calls under its own lock, for which
// another thread may wait with the GIL, so the GIL is not given up here.
class Segments {
 public:
  // Never freed: by the time of static destructors, CUDA may be gone.
  static Segments& instance() {
    static auto* const only = new Segments;
    return *only;
  }

  // Null means that the GPU is out of memory.
  void* allocate(int gpu, size_t bytes) try {
    const Allocation made(gpu, bytes, false);
    const std::scoped_lock lock(mutex_);
    return all_.emplace(made.address(), made).first->second.memory.get();
  } catch (const std::exception&) {
    return nullptr;
  }

  void free(void* data) {
    std::unique_lock lock(mutex_);
    const auto last = all_.extract(reinterpret_cast<uintptr_t>(data));
    lock.unlock();
  }

  std::vector<Allocation> find(const std::vector<uintptr_t>& addresses) {
    const std::scoped_lock lock(mutex_);
    std::vector<Allocation> found;
    for (const uintptr_t address : addresses) {
      TORCH_CHECK_VALUE(all_.contains(address),
                        "Tutti: the pool has to be made with the backend's mem_allocator");
      found.push_back(all_.at(address));
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::map<uintptr_t, Allocation> all_;
};

}  // namespace tutti_torch
