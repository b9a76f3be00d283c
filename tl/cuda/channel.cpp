#include "tl/cuda/channel.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tl/cuda/kernels.h"
#include "tl/cuda/launcher.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/registry.h"

namespace tutti::cuda_tl {
namespace {

static_assert(kMostBlocks <= Gpu::kMostOps, "a stream waits for a kernel's marks in one signal");

const void* kernel_for(Protocol protocol, const Exchange& exchange) {
  const int collective = exchange.signature.collective;
  if (contains(kUneven, collective)) return uneven_kernel();
  if (exchange.fold) {
    const bool sums = contains(set_of(TUTTI_SUM, TUTTI_AVG), exchange.fold->op);
    const bool whole = protocol == Protocol::packet && collective == TUTTI_ALLREDUCE;
    const Summing how = whole                  ? Summing::packet_allreduce
                        : by_packets(protocol) ? Summing::packets
                                               : Summing::chunks;
    const void* own = sums ? summing_kernel(exchange.fold->type, how) : nullptr;
    return own ? own : folding_kernel();
  }
  if (protocol == Protocol::packet && collective == TUTTI_ALLGATHER)
    return packet_allgather_kernel();
  return moving_kernel(protocol);
}

class Windows final : public Channel {
 public:
  Windows(TeamContext& team, Sharing sharing) : team_(team), sharing_(sharing), site_(team) {}
  ~Windows() override {
    const auto scope = site_.context.enter();
    mapped_.reset();
    own_.reset();
  }

  Task open() {
    std::vector<Parcel> all;
    co_await site_.step("its window", all, [&] {
      own_ = allocate_shareable(sharing_, site_.context.device(), sizeof(Window));
      check(cudaMemsetAsync(own_.get(), 0, offsetof(Window, stage), team_.gpu->stream()),
            "clear the window");
      return Parcel::of(launcher_.load(team_.settings, team_.facts.gpus->most_on_one_gpu));
    });
    int blocks = kMostBlocks;
    for (const Parcel& each : all) blocks = std::min(blocks, each.as<int>());
    const GpuLayout& gpus = *team_.facts.gpus;
    peers_ = plan_team(team_.rank, team_.size, blocks, gpus.most_on_one_gpu, gpus.ring);
    peers_.signals = team_.timeline.signals_on_device();

    mapped_.emplace(site_, Extent{static_cast<std::byte*>(own_.get()), sizeof(Window)});
    Addresses shifts{};
    co_await mapped_->map(shifts);
    for (int peer = 0; peer < team_.size; ++peer)
      peers_.windows[peer] = static_cast<Window*>(mapped_->peers[peer]);
    co_await site_.step("the links' probe", all, [&] { probe(false); });
    co_await site_.step("the links' probe", all, [&] { probe(true); });
    co_await site_.step("the links' probe", all, [&] { check_links(); });
    std::atomic_ref(team_.timeline.signals().failed_words[0]) = &peers_.windows[team_.rank]->failed;
  }

  // A peer may still be reading this rank's window after this rank's kernel has ended.
  Task close() override {
    co_await registry_.remove(nullptr);
    if (sharing_ == Sharing::ipc_handle) {
      co_await mapped_->unmap();
    }
  }

  Task share(Extent buffer, Registration*& shared) override {
    return registry_.add(buffer, peers_.windows[team_.rank], shared);
  }
  Task unshare(const Registration* shared) override { return registry_.remove(shared); }

  Marks launch(Protocol protocol, const Exchange& exchange, const Launch& launch) {
    Work work{.timeout = static_cast<float>(launch.label.timeout),
              .ticket = launch.ticket,
              .number = launch.label.number,
              .announces = launch.announces,
              .doubtful = launch.doubtful};
    const Grid grid = plan_call(peers_, protocol, exchange, work);
    registry_.look_up(exchange, work);
    const void* const kernel = kernel_for(protocol, exchange);
    if (kernel == uneven_kernel()) tables_ = tables_of(exchange);
    std::array<void*, 3> arguments = {&work, &peers_, &tables_};
    launcher_.launch(kernel, grid, arguments.data(), launch.stream);
    return {peers_.windows[team_.rank]->marks, grid.blocks};
  }

 private:
  void probe(bool checks) {
    std::array<void*, 2> arguments = {&peers_, &checks};
    check(cudaLaunchKernel(probe_kernel(), 1, team_.size, arguments.data(), 0, team_.gpu->stream()),
          "probe the links");
  }

  void check_links() const {
    std::array<uint64_t, kMostGpuRanks> dead{};
    // A copy to pageable memory has ended when it returns.
    team_.gpu->copy(team_.gpu->stream(), dead.data(), peers_.windows[team_.rank]->dead_links,
                    sizeof dead);
    for (int peer = 0; peer < team_.size; ++peer) {
      if (dead[peer] == 0) continue;
      fail(TUTTI_ERROR_SYSTEM,
           "its GPU claims peer access to that of rank {}, but data does not arrive; check the "
           "IOMMU and the PCIe switches' ACS",
           peer);
    }
  }

  TeamContext& team_;
  Sharing sharing_;
  Site site_;
  Launcher launcher_{site_.context};
  DeviceMemory own_;
  std::optional<MappedBuffers> mapped_;
  Registry registry_{site_};
  Peers peers_{};
  Tables tables_{};
};

}  // namespace

Task open_windows(TeamContext& team, std::unique_ptr<Channel>& channel) {
  std::string first_failure;
  for (const Sharing sharing : {Sharing::descriptor, Sharing::ipc_handle}) {
    auto windows = std::make_unique<Windows>(team, sharing);
    try {
      co_await windows->open();
      channel = std::move(windows);
      co_return;
    } catch (const SetUpFailed& failure) {
      if (first_failure.empty()) first_failure = failure.what();
    }
    if (team.rank == 0)
      team.log.write(LogLevel::info, "sharing GPU memory failed on " + first_failure);
  }
  throw SetUpFailed(first_failure);
}

Marks launch_kernel(Channel& channel, Protocol protocol, const Exchange& exchange,
                    const Launch& launch) {
  return static_cast<Windows&>(channel).launch(protocol, exchange, launch);
}

}  // namespace tutti::cuda_tl
