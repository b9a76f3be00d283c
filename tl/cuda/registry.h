// The buffers that users have registered with a team, which kernels read and write in place.
#pragma once

#include <memory>
#include <vector>

#include "tl/cuda/setup/mapped_buffers.h"
#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

class Registry {
 public:
  explicit Registry(GpuSetup& setup) : setup_(setup) {}

  Task add(Extent buffer, Window* window, Registration*& added);
  // Null removes all.
  Task remove(const Registration* registration);

  // Sets `work.registered`, and where its buffers are in the window's `shifts`.
  void look_up(const Exchange& exchange, KernelArgs& work) const;

 private:
  // -1 where no registered buffer holds it.
  int find(Extent all) const;

  GpuSetup& setup_;
  std::vector<std::unique_ptr<MappedBuffers>> entries_;  // the same on all ranks; null where free
};

}  // namespace tutti::cuda_tl
