#include "tl/cuda/channel.h"

#include <array>

#include "tl/cuda/algorithms/fused.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/window_channel.h"

namespace tutti::cuda_tl {

Room WindowChannel::load_kernels() {
  const GpuLayout& gpus = *team_.info.facts.gpus;
  return launcher_.load(gpus, gpus.max_on_one_gpu);
}

Room WindowChannel::least_room(std::span<const OobMessage> all) {
  Room room{kMaxGrid};
  for (const OobMessage& each : all) {
    const auto theirs = each.as<Room>();
    room = {std::min(room.blocks, theirs.blocks), std::min(room.ungated, theirs.ungated)};
  }
  return room;
}

KernelArgs WindowChannel::args_of(const Launch& launch) {
  return {
      .timeout = static_cast<float>(launch.label.timeout),
      .ticket = launch.announces ? launch.ticket : 0,
      .number = launch.ticket == 0 ? DeviceStatus::kReplayed + launch.bytes : launch.label.number,
      .polls_abort = launch.polls_abort};
}

void WindowChannel::launch(size_t row, const Exchange& exchange, const Launch& launch) {
  KernelArgs args = args_of(launch);
  const Grid grid = plan_call(row, team_args_, exchange, args);
  registry_.look_up(team_args_.rank, exchange, args);
  if (contains(kUneven, args.signature.collective)) tables_ = tables_of(exchange);
  start(collective_kernel(args), grid, args, &tables_, launch);
}

bool WindowChannel::launch(size_t row, const Exchange& exchange, FusedStep step,
                           const Launch& launch) {
  KernelArgs args = args_of(launch);
  if (step.widening) {
    const std::optional<Grid> grid = plan_widened(row, team_args_, exchange, args, *step.widening);
    if (grid) start(collective_kernel(args), *grid, args, &tables_, launch);
    return grid.has_value();
  }
  NormArgs norm_args{*step.norm};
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
  if (room == 0) return launcher_.without_lease(launch.stream, [&] { in_waves(1); });
  if (launcher_.needs_gate(launch, room))
    launcher_.launch(gate_kernel(), {1, kLanes}, arguments.data(), launch.stream);
  in_waves(room);
}

void launch_kernel(Channel& channel, size_t row, const Exchange& exchange, const Launch& launch) {
  static_cast<WindowChannel&>(channel).launch(row, exchange, launch);
}

bool launch_fused(Channel& channel, size_t row, const Exchange& exchange, FusedStep step,
                  const Launch& launch) {
  return static_cast<WindowChannel&>(channel).launch(row, exchange, step, launch);
}

}  // namespace tutti::cuda_tl
