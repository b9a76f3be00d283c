// Windows in shared host memory, which every rank pins for its own GPU.
#include "tl/cuda/algorithms/host_window.h"
#include "tl/cuda/channel.h"
#include "tl/cuda/window_channel.h"

namespace tutti::cuda_tl {
namespace {

class HostWindows final : public WindowChannel {
 public:
  explicit HostWindows(const TeamView& team) : WindowChannel(team) {}

  Task open() {
    Gpu& gpu = team_.device.gpu();
    std::vector<OobMessage> offers;
    co_await setup_.step("its window in host memory", offers, [&] {
      local_ = team_.device.runtime().allocate_scratch(gpu.ordinal(), sizeof(HostWindowLocal));
      check(cudaMemsetAsync(local_.get(), 0, sizeof(LocalState), gpu.stream()), "clear the window");
      OobMessage offer = OobMessage::of(load_kernels());
      offer.descriptor = create_segment(kHostWindowBytes);
      segments_.resize(team_.info.size);
      segments_[team_.info.rank] = map_segment(offer.descriptor, kHostWindowBytes);
      return offer;
    });
    team_args_ = plan_host_team(team_.info.rank, team_.info.size, least_room(offers).blocks,
                                static_cast<HostWindowLocal*>(local_.get()));
    team_args_.device_status = team_.device.status_on_device();

    std::vector<OobMessage> all;
    co_await setup_.step("the peers' windows in host memory", all, [&] {
      for (int peer = 0; peer < team_.info.size; ++peer) {
        Mapping& segment = segments_[peer];
        if (!segment) segment = map_segment(offers[peer].received_descriptor(), kHostWindowBytes);
        team_args_.windows[peer] =
            pins_.emplace_back(gpu.pin(segment.get(), kHostWindowBytes)).get();
      }
    });
    std::atomic_ref(team_.device.status().failed_words[2]) = &team_args_.local->failed;
  }

 private:
  std::shared_ptr<void> local_;
  std::vector<Mapping> segments_;  // by rank
  std::vector<HostRegistration> pins_;
};

}  // namespace

Task open_host_windows(const TeamView& team, std::unique_ptr<Channel>& channel) {
  channel = std::make_unique<HostWindows>(team);
  return static_cast<HostWindows&>(*channel).open();
}

void enqueue_on_host_windows(Channel& channel, const Exchange& exchange, const Launch& launch) {
  launch_kernel(channel, host_row_of(exchange), exchange, launch);
}

bool enqueue_fused_on_host_windows(Channel& channel, const Exchange& exchange, FusedStep step,
                                   const Launch& launch) {
  return launch_fused(channel, host_row_of(exchange), exchange, step, launch);
}

}  // namespace tutti::cuda_tl
