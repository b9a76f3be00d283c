#include "memory/cuda_driver.h"

#include <dlfcn.h>

#include <utility>

#include "support/error.h"

namespace tutti {
namespace {

template <class Function>
void find(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (!function) fail(TUTTI_ERROR_UNSUPPORTED, "the CUDA driver is too old: it lacks {}", symbol);
}

Driver load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) fail(TUTTI_ERROR_UNSUPPORTED, "there is no CUDA driver ({})", dlerror());
  Driver functions;
// The extra step lets cuda.h's macros pick each symbol's version first.
#define TUTTI_QUOTE(symbol) #symbol
#define TUTTI_FIND(name) find(library, TUTTI_QUOTE(name), functions.name);
  TUTTI_DRIVER_FUNCTIONS(TUTTI_FIND)
#define TUTTI_TRY(name) \
  functions.name = reinterpret_cast<decltype(functions.name)>(dlsym(library, #name));
  TUTTI_TRY(cuStreamGetGreenCtx)
  TUTTI_TRY(cuGreenCtxStreamCreate)
  TUTTI_TRY(cuCtxGetDevResource)
  return functions;
}

}  // namespace

Driver& driver() {
  static Driver functions = load();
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
