// All that the drop-in asks of CUDA itself. The tests link a model in place of gpu.cu. A function
// with a `device` works whichever is current.
#pragma once

#include <cstddef>
#include <memory>

#include "elementwise.h"

namespace tutti::drop_in::gpu {

int current();
int count();
// For a thread of the drop-in's own. It does not fail, as an abort has to work on a faulted GPU.
void make_current(int device);
// Does what would later wait for the GPU's running kernels.
void prepare(int device);

// What is queued on `later` from now on waits for what `earlier` holds.
void order(int device, cudaStream_t earlier, cudaStream_t later);
void record(int device, cudaEvent_t event, cudaStream_t stream);

// A reduction takes no more at once.
inline constexpr size_t kScratchBytes = size_t{32} << 20;
// For the work that is queued on `stream` while it is held.
std::shared_ptr<std::byte> scratch(int device, size_t bytes, cudaStream_t stream);
void copy(int device, void* to, const void* from, size_t bytes, cudaStream_t stream);
void run(int device, const Step& step, cudaStream_t stream);

}  // namespace tutti::drop_in::gpu
