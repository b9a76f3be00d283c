#include "tl/cuda/channel.h"

#include <array>

#include "tl/cuda/kernel_launcher.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/registry.h"
#include "tl/cuda/setup/mapped_buffers.h"
#include "tl/cuda/setup/probe.h"

namespace tutti::cuda_tl {
namespace {

class WindowChannel final : public Channel {
 public:
  WindowChannel(const TeamView& team, Sharing sharing)
      : team_(team), sharing_(sharing), setup_(team) {}
  ~WindowChannel() override {
    const auto scope = setup_.context.enter();
    mapped_.reset();
    own_.reset();
  }

  Task open() {
    const GpuLayout& gpus = *team_.info.facts.gpus;
    std::vector<OobMessage> all;
    co_await setup_.step("its window", all, [&] {
      own_ = allocate_shareable(sharing_, setup_.context.device(), sizeof(Window));
      check(cudaMemsetAsync(own_.get(), 0, offsetof(Window, staging), team_.device.gpu().stream()),
            "clear the window");
      return OobMessage::of(launcher_.load(gpus, gpus.max_on_one_gpu));
    });
    int blocks = kMaxBlocks;
    for (const OobMessage& each : all) blocks = std::min(blocks, each.as<int>());
    team_args_ =
        plan_team(team_.info.rank, team_.info.size, blocks, gpus.max_on_one_gpu, gpus.ring);
    team_args_.device_status = team_.device.status_on_device();

    mapped_.emplace(setup_, Extent{static_cast<std::byte*>(own_.get()), sizeof(Window)});
    Addresses shifts{};
    co_await mapped_->map(shifts);
    ProbeArgs links{.rank = team_args_.rank};
    for (int peer = 0; peer < team_args_.size; ++peer) {
      team_args_.windows[peer] = mapped_->peers[peer];
      if (team_args_.windows[peer]) links.probes[peer] = &team_args_.window(peer).probes;
    }
    for (const ProbeStep step : kProbeSteps) {
      co_await setup_.step("the links' probe", all,
                           [&] { probe(step, team_.device.gpu(), links); });
    }
    std::atomic_ref(team_.device.status().failed_words[0]) = &team_args_.own().failed;
  }

  // A peer may still be reading this rank's window after this rank's kernel has ended.
  Task close() override {
    co_await unshare(nullptr);
    if (sharing_ == Sharing::ipc_handle) co_await mapped_->unmap();
  }

  Task share(Extent buffer, Registration*& shared) override {
    const size_t index = registry_.next_index();
    if (index == kMaxRegistrations)
      throw SetUpFailed(fmt::format("a team holds at most {} registrations", kMaxRegistrations));
    auto mapped = std::make_unique<MappedBuffers>(setup_, buffer);
    Addresses shifts{};
    co_await mapped->map(shifts);
    std::vector<OobMessage> all;
    Gpu& gpu = team_.device.gpu();
    co_await setup_.step("a registration", all, [&] {
      gpu.copy(gpu.stream(), team_args_.own().shifts[index], shifts.data(), sizeof shifts);
    });
    shared = mapped.get();
    registered_[index] = std::move(mapped);
    registry_.add(buffer);
  }

  // Null ends all.
  Task unshare(const Registration* shared) override {
    for (size_t index = 0; index < registered_.size(); ++index) {
      if (!registered_[index] || (shared && registered_[index].get() != shared)) continue;
      // The step's name holds the index, so ranks that end different registrations are told.
      const std::string step = fmt::format("the end of registration {}", index);
      const OobMessage nothing;
      co_await team_.oob.agree(step, nothing);
      co_await registered_[index]->unmap();
      registered_[index].reset();
      registry_.remove(index);
    }
  }

  void launch(size_t row, const Exchange& exchange, const Launch& launch) {
    KernelArgs args{.timeout = static_cast<float>(launch.label.timeout),
                    .ticket = launch.announces ? launch.ticket : 0,
                    .number = launch.label.number,
                    .polls_abort = launch.polls_abort};
    const Grid grid = plan_call(row, team_args_, exchange, args);
    registry_.look_up(team_args_.rank, exchange, args);
    if (contains(kUneven, args.signature.collective)) tables_ = tables_of(exchange);
    const void* const kernel = collective_kernel(args.signature);
    std::array<void*, 3> arguments = {&args, &team_args_, &tables_};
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

 private:
  const TeamView& team_;
  Sharing sharing_;
  GpuSetup setup_;
  KernelLauncher launcher_{team_, setup_.context};
  DeviceMemory own_;
  std::optional<MappedBuffers> mapped_;
  std::array<std::unique_ptr<MappedBuffers>, kMaxRegistrations> registered_;  // as in `registry_`
  Registry registry_;
  TeamArgs team_args_{};
  Tables tables_{};
};

}  // namespace

Task open_windows(const TeamView& team, std::unique_ptr<Channel>& channel) {
  std::string first_failure;
  for (const Sharing sharing : {Sharing::descriptor, Sharing::ipc_handle}) {
    auto windows = std::make_unique<WindowChannel>(team, sharing);
    try {
      co_await windows->open();
      channel = std::move(windows);
      co_return;
    } catch (const SetUpFailed& failure) {
      if (first_failure.empty()) first_failure = failure.what();
    }
    if (team.info.rank == 0)
      team.info.log.write(LogLevel::info, "sharing GPU memory failed on " + first_failure);
  }
  throw SetUpFailed(first_failure);
}

void launch_kernel(Channel& channel, size_t row, const Exchange& exchange, const Launch& launch) {
  static_cast<WindowChannel&>(channel).launch(row, exchange, launch);
}

}  // namespace tutti::cuda_tl
