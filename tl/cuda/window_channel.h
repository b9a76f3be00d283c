// A channel on which the table's kernels run. setup/ has its two kinds, by where the windows are.
#pragma once

#include "tl/cuda/kernel_launcher.h"
#include "tl/cuda/registry.h"
#include "tl/cuda/setup/mapped_buffers.h"

namespace tutti::cuda_tl {

class WindowChannel : public Channel {
 public:
  // The algorithm in `row` of algorithms/table.h.
  void launch(size_t row, const Exchange& exchange, const Launch& launch);
  // As an Algorithm's `enqueue_fused`.
  bool launch(size_t row, const Exchange& exchange, FusedStep step, const Launch& launch);

 protected:
  explicit WindowChannel(const TeamView& team) : team_(team), setup_(team) {}

  // Gives this rank's room. The team's is the least of those.
  Room load_kernels();
  static Room least_room(std::span<const OobMessage> all);

  const TeamView& team_;
  GpuSetup setup_;
  Registry registry_;
  TeamArgs team_args_{};

 private:
  static KernelArgs args_of(const Launch& launch);
  void start(const void* kernel, Grid grid, KernelArgs& args, void* third_argument,
             const Launch& launch);

  KernelLauncher launcher_{team_, setup_.context};
  Tables tables_{};
};

}  // namespace tutti::cuda_tl
