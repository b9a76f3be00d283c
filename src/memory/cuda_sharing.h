// Device memory that other processes can map. The GPU's context has to be current in all of this,
// destruction included.
#pragma once

#include <functional>
#include <memory>

#include "memory/cuda_driver.h"
#include "support/os.h"

namespace tutti {

enum class Sharing {
  descriptor,  // cuMemCreate memory, which lives until its last user is gone
  ipc_handle,  // cudaMalloc memory, which its owner must not free while a peer uses it
};

using DeviceMemory = std::unique_ptr<void, std::function<void(void*)>>;

DeviceMemory allocate_shareable(Sharing how, CUdevice device, size_t bytes);

// What a peer needs to map a range, beside a descriptor.
struct IpcHandle {
  Sharing how;
  CUdevice device;
  CUipcMemHandle handle;
  uintptr_t block;  // the allocation, in its owner's addresses
  size_t block_bytes;
  size_t offset;  // of the range
};

// Throws unless the range lies in one allocation of either kind.
IpcHandle offer_range(CUdevice device, const void* data, size_t bytes, Descriptor& descriptor);

// Points to the range.
DeviceMemory map_offer(const IpcHandle& offer, const Descriptor& descriptor, CUdevice device,
                       bool same_process);

}  // namespace tutti
