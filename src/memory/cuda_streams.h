// CUDA's streams: whose context a caller's is in, and where the library's own come from.
#pragma once

#include <memory>

#include "memory/cuda_driver.h"
#include "memory/gpu.h"

namespace tutti {

// These are GpuRuntime's info_of and fork_default_stream.
StreamInfo stream_info(CUstream stream);
std::shared_ptr<CUstream_st> fork_from_default(CUstream stream);

// A non-blocking stream of the GPU's primary context: a spare one, if there is any.
std::shared_ptr<CUstream_st> take_stream(int ordinal);
// See Gpu::make_spare_streams. They last while any stream is in use.
void make_spare_streams(int ordinal);

}  // namespace tutti
