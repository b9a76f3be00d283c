// The CUDA driver, loaded at run time so that the library loads where there is none.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "support/os.h"

namespace tutti {

// clang-format off
#define TUTTI_DRIVER_FUNCTIONS(X)                                                                  \
  X(cuInit) X(cuGetErrorString) X(cuPointerGetAttributes) X(cuThreadExchangeStreamCaptureMode)     \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetUuid) X(cuDeviceGetAttribute)                    \
  X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxGetFlags) X(cuCtxSetFlags)        \
  X(cuStreamIsCapturing) X(cuStreamGetId) X(cuStreamBatchMemOp)                                    \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease)                                  \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)                                \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)        \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle)                             \
  X(cuMemGetAddressRange) X(cuMemRetainAllocationHandle) X(cuStreamGetCtx) X(cuCtxGetId)          \
  X(cuEventRecord) X(cuStreamWaitEvent) X(cuLaunchKernelEx)
// clang-format on

struct Driver {
  SharedLibrary library{"libcuda.so.1", TUTTI_ERROR_UNSUPPORTED, "there is no CUDA driver ({})"};
#define TUTTI_IMPORT_DRIVER_FUNCTION(name) TUTTI_IMPORT(name, name);
  TUTTI_DRIVER_FUNCTIONS(TUTTI_IMPORT_DRIVER_FUNCTION)

  // Null before CUDA 12.4, which brought green contexts.
  CUresult (*cuStreamGetGreenCtx)(CUstream, void** green) = library.find("cuStreamGetGreenCtx");
  CUresult (*cuGreenCtxStreamCreate)(CUstream*, void* green, unsigned flags,
                                     int priority) = library.find("cuGreenCtxStreamCreate");
  CUresult (*cuCtxGetDevResource)(CUcontext, void*, int type) = library.find("cuCtxGetDevResource");
};

// Loads it, and does not initialise it. Throws where it is missing or too old.
Driver& driver();

// Throw "cannot <action>: <CUDA's text>".
void check(CUresult result, std::string_view action);
void check(cudaError_t result, std::string_view action);

// While one lives, `context` is current on this thread, and what the thread does cannot break a
// capture that is going on elsewhere. One inside another for the same context costs nothing.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(ContextScope&&) = delete;
  ~ContextScope();

 private:
  static inline thread_local CUcontext entered = nullptr;

  CUcontext context_;
  CUcontext enclosing_;  // that of the scope around this one
  CUcontext outer_ = nullptr;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// A share in a GPU's primary context, which is the one that the CUDA runtime uses.
class PrimaryContext {
 public:
  explicit PrimaryContext(int ordinal);
  PrimaryContext(PrimaryContext&&) = delete;
  ~PrimaryContext();

  ContextScope enter() const { return ContextScope(context_); }
  CUcontext get() const { return context_; }
  CUdevice device() const { return device_; }
  int attribute(CUdevice_attribute which) const;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace tutti
