#include "tl/cuda/channel.h"

#include <array>

#include "tl/cuda/algorithms/with_norm.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/window_channel.h"

namespace tutti::cuda_tl {

int WindowChannel::load_kernels() {
  const GpuLayout& gpus = *team_.info.facts.gpus;
  return launcher_.load(gpus, gpus.max_on_one_gpu);
}

int WindowChannel::fewest_blocks(std::span<const OobMessage> all) {
  int blocks = kMaxGrid;
  for (const OobMessage& each : all) blocks = std::min(blocks, each.as<int>());
  return blocks;
}

KernelArgs WindowChannel::args_of(const Launch& launch) {
  return {.timeout = static_cast<float>(launch.label.timeout),
          .ticket = launch.announces ? launch.ticket : 0,
          .number = launch.label.number,
          .polls_abort = launch.polls_abort};
}

void WindowChannel::launch(size_t row, const Exchange& exchange, const Launch& launch) {
  KernelArgs args = args_of(launch);
  const Grid grid = plan_call(row, team_args_, exchange, args);
  registry_.look_up(team_args_.rank, exchange, args);
  if (contains(kUneven, args.signature.collective)) tables_ = tables_of(exchange);
  start(collective_kernel(args), grid, args, &tables_, launch);
}

bool WindowChannel::launch(size_t row, const Exchange& exchange, const Norm& norm,
                           const Launch& launch) {
  KernelArgs args = args_of(launch);
  NormArgs norm_args{norm};
  const std::optional<Grid> grid = plan_norm(row, team_args_, exchange, args, norm_args);
  if (grid) start(with_norm_kernel(args), *grid, args, &norm_args, launch);
  return grid.has_value();
}

void WindowChannel::start(const void* kernel, Grid grid, KernelArgs& args, void* third_argument,
                          const Launch& launch) {
  std::array<void*, 3> arguments = {&args, &team_args_, third_argument};
  const auto in_waves = [&](uint32_t most) {
    for_each_wave(args, grid, most, [&](Grid wave) {
      launcher_.launch(kernel, wave, arguments.data(), launch.stream);
    });
  };
  const int room = launcher_.lease(launch.end, launch.context, launch.ticket == 0,
                                   static_cast<int>(grid.blocks));
  if (room > 0) return in_waves(room);
  launcher_.without_lease(launch.stream, [&] { in_waves(1); });
}

void launch_kernel(Channel& channel, size_t row, const Exchange& exchange, const Launch& launch) {
  static_cast<WindowChannel&>(channel).launch(row, exchange, launch);
}

bool launch_with_norm(Channel& channel, size_t row, const Exchange& exchange, const Norm& norm,
                      const Launch& launch) {
  return static_cast<WindowChannel&>(channel).launch(row, exchange, norm, launch);
}

}  // namespace tutti::cuda_tl
