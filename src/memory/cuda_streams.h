// CUDA's streams: whose context a caller's is in, and where the library's own come from.
#pragma once

#include <memory>

#include "memory/cuda_driver.h"
#include "memory/gpu.h"

namespace tutti {

// These are GpuRuntime's info_of and fork_default_stream.
StreamInfo stream_info(CUstream stream);
std::shared_ptr<CUstream_st> fork_from_default(CUstream stream);

// A non-blocking stream of the GPU's primary context.
//
// Now and then, making a stream waits for all work on the GPU, which may itself be waiting for the
// team that is being set up. So the first one comes with spares, which last while any is in use.
std::shared_ptr<CUstream_st> take_stream(int ordinal);

}  // namespace tutti
