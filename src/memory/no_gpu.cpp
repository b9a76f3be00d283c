#include <utility>

#include "memory/gpu.h"
#include "support/error.h"

namespace tutti {
namespace {

class AbsentRuntime final : public GpuRuntime {
 public:
  explicit AbsentRuntime(std::string why) : why_(std::move(why)) {}

  Place locate(const void* /*data*/) override { return {}; }
  int current_ordinal() override { return 0; }
  StreamInfo info_of(tutti_stream_t /*stream*/) override { return {}; }
  std::unique_ptr<Gpu> open(int /*ordinal*/) override {
    throw Error(TUTTI_ERROR_UNSUPPORTED, why_);
  }
  std::shared_ptr<void> allocate(int /*ordinal*/, size_t /*bytes*/) override {
    throw Error(TUTTI_ERROR_UNSUPPORTED, why_);
  }

 private:
  std::string why_;
};

}  // namespace

std::unique_ptr<GpuRuntime> absent_gpu_runtime(std::string why) {
  return std::make_unique<AbsentRuntime>(std::move(why));
}

#ifndef TUTTI_WITH_CUDA
GpuRuntime& system_gpu_runtime() {
  static GpuRuntime* const runtime = absent_gpu_runtime("Tutti was built without CUDA").release();
  return *runtime;
}
#endif

}  // namespace tutti
