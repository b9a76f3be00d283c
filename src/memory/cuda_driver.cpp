#include "memory/cuda_driver.h"

#include "support/error.h"

namespace tutti {

Driver& driver() {
  static Driver functions;
  return functions;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  driver().cuGetErrorString(result, &text);
  fail(TUTTI_ERROR_SYSTEM, "cannot {}: {}", action, text ? text : "unknown CUDA error");
}

void check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  fail(TUTTI_ERROR_SYSTEM, "cannot {}: {}", action, cudaGetErrorString(result));
}

// Errors are left to the calls within the scope, which meet them too and can say what failed.
ContextScope::ContextScope(CUcontext context)
    : context_(context), enclosing_(std::exchange(entered, context)) {
  if (enclosing_ == context_) return;
  driver().cuCtxGetCurrent(&outer_);
  if (outer_ != context_) driver().cuCtxSetCurrent(context_);
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ContextScope::~ContextScope() {
  entered = enclosing_;
  if (enclosing_ == context_) return;
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  if (outer_ != context_) driver().cuCtxSetCurrent(outer_);
}

PrimaryContext::PrimaryContext(int ordinal) {
  check(driver().cuInit(0), "start CUDA");
  const std::string action = fmt::format("use GPU {}", ordinal);
  check(driver().cuDeviceGet(&device_, ordinal), action);
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), action);
}

PrimaryContext::~PrimaryContext() { driver().cuDevicePrimaryCtxRelease(device_); }

int PrimaryContext::attribute(CUdevice_attribute which) const {
  int value = 0;  // stays so on a driver that does not know the attribute
  driver().cuDeviceGetAttribute(&value, which, device_);
  return value;
}

}  // namespace tutti
