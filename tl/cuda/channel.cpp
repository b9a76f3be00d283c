#include "tl/cuda/channel.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tl/cuda/kernel_launcher.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/registry.h"
#include "tl/cuda/setup/probe.h"

namespace tutti::cuda_tl {
namespace {

const void* kernel_for(Protocol protocol, const Exchange& exchange) {
  const int collective = exchange.signature.collective;
  if (contains(kUneven, collective)) return uneven_kernel();
  if (exchange.reduction) {
    const bool sums = contains(set_of(TUTTI_SUM, TUTTI_AVG), exchange.reduction->op);
    const bool whole = protocol == Protocol::packet && collective == TUTTI_ALLREDUCE;
    const Summing how = whole                  ? Summing::packet_allreduce
                        : by_packets(protocol) ? Summing::packets
                                               : Summing::chunks;
    const void* own = sums ? summing_kernel(exchange.reduction->type, how) : nullptr;
    return own ? own : reducing_kernel();
  }
  if (protocol == Protocol::packet && collective == TUTTI_ALLGATHER)
    return packet_allgather_kernel();
  return moving_kernel(protocol);
}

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
    std::vector<OobMessage> all;
    co_await setup_.step("its window", all, [&] {
      own_ = allocate_shareable(sharing_, setup_.context.device(), sizeof(Window));
      check(cudaMemsetAsync(own_.get(), 0, offsetof(Window, stage), team_.device.gpu().stream()),
            "clear the window");
      return OobMessage::of(
          launcher_.load(*team_.info.facts.gpus, team_.info.facts.gpus->max_on_one_gpu));
    });
    int blocks = kMaxBlocks;
    for (const OobMessage& each : all) blocks = std::min(blocks, each.as<int>());
    const GpuLayout& gpus = *team_.info.facts.gpus;
    peers_ = plan_team(team_.info.rank, team_.info.size, blocks, gpus.max_on_one_gpu, gpus.ring);
    peers_.device_status = team_.device.status_on_device();

    mapped_.emplace(setup_, Extent{static_cast<std::byte*>(own_.get()), sizeof(Window)});
    Addresses shifts{};
    co_await mapped_->map(shifts);
    for (int peer = 0; peer < team_.info.size; ++peer)
      peers_.windows[peer] = static_cast<Window*>(mapped_->peers[peer]);
    ProbeLinks links{.rank = team_.info.rank};
    for (int peer = 0; peer < team_.info.size; ++peer) {
      if (Window* const window = peers_.windows[peer]) links.probes[peer] = &window->probes;
    }
    for (const ProbeStep step : kProbeSteps) {
      co_await setup_.step("the links' probe", all,
                           [&] { probe(step, team_.device.gpu(), links); });
    }
    std::atomic_ref(team_.device.status().failed_words[0]) =
        &peers_.windows[team_.info.rank]->failed;
  }

  // A peer may still be reading this rank's window after this rank's kernel has ended.
  Task close() override {
    co_await registry_.remove(nullptr);
    if (sharing_ == Sharing::ipc_handle) {
      co_await mapped_->unmap();
    }
  }

  Task share(Extent buffer, Registration*& shared) override {
    return registry_.add(buffer, peers_.windows[team_.info.rank], shared);
  }
  Task unshare(const Registration* shared) override { return registry_.remove(shared); }

  void launch(Protocol protocol, const Exchange& exchange, const Launch& launch) {
    KernelArgs work{.timeout = static_cast<float>(launch.label.timeout),
                    .ticket = launch.announces ? launch.ticket : 0,
                    .number = launch.label.number,
                    .polls_abort = launch.polls_abort};
    const Grid grid = plan_call(peers_, protocol, exchange, work);
    registry_.look_up(exchange, work);
    const void* const kernel = kernel_for(protocol, exchange);
    if (kernel == uneven_kernel()) tables_ = tables_of(exchange);
    std::array<void*, 3> arguments = {&work, &peers_, &tables_};
    const auto in_waves = [&](uint32_t most) {
      for (uint32_t first = 0; first < grid.blocks; first += most) {
        work.first_block = first;
        work.last_wave = first + most >= grid.blocks;
        launcher_.launch(kernel, {std::min(most, grid.blocks - first), grid.threads},
                         arguments.data(), launch.stream);
      }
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
  Registry registry_{setup_};
  Peers peers_{};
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

void launch_kernel(Channel& channel, Protocol protocol, const Exchange& exchange,
                   const Launch& launch) {
  static_cast<WindowChannel&>(channel).launch(protocol, exchange, launch);
}

}  // namespace tutti::cuda_tl
