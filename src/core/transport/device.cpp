#include "core/transport/device.h"

#include "core/transport/transport.h"

namespace tutti {

Device::Device(const Platform& platform, bool early_launch, const Device* whole)
    : platform_(platform),
      runtime_(*platform.runtime),
      whole_(whole ? *whole : *this),
      launches_early_(early_launch) {}

void Device::attach(int ordinal) {
  if (gpu_) return;
  std::unique_ptr<Gpu> gpu = runtime_.open(ordinal);
  bool can_launch_early = false;
  // Whatever needs the kernels says what is wrong with them.
  attempt([&] {
    can_launch_early = platform_.load_kernels(*gpu);
    has_kernels_ = true;
  });
  pin_ = gpu->pin(page_.get(), sizeof(DeviceStatus));
  // A GPU with no memory for spares can still stage through the host.
  if (CompletionEvent::gpu_is_quiet(ordinal)) attempt([&] { gpu->make_spare_streams(); });
  launches_early_ &= can_launch_early;
  gpu_ = std::move(gpu);
  attached_ = true;
}

void Device::attach_for_p2p() {
  if (!p2p_gpu_) p2p_gpu_ = reopen();
  has_p2p_ = true;
}

void Device::detach() {
  attached_ = has_p2p_ = false;
  pin_.reset();
  p2p_gpu_.reset();
  gpu_.reset();
}

}  // namespace tutti
