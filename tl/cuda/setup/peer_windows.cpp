// Windows in the GPUs' own memory, mapped into each other, and the users' buffers likewise.
#include <array>
#include <bitset>

#include "tl/cuda/channel.h"
#include "tl/cuda/device_team.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/setup/local_ends.h"
#include "tl/cuda/setup/probe.h"
#include "tl/cuda/window_channel.h"

namespace tutti::cuda_tl {
namespace {

class PeerWindows final : public WindowChannel {
 public:
  PeerWindows(const TeamView& team, Sharing sharing) : WindowChannel(team), sharing_(sharing) {}
  ~PeerWindows() override {
    const auto scope = setup_.context.enter();
    mapped_.reset();
    own_.reset();
  }

  Task open() {
    Gpu& gpu = team_.device.gpu();
    std::vector<OobMessage> all;
    co_await setup_.step("its window", all, [&] {
      own_ = allocate_shareable(sharing_, setup_.context.device(), sizeof(Window));
      check(cudaMemsetAsync(own_.get(), 0, offsetof(Window, staging), gpu.stream()),
            "clear the window");
      return OobMessage::of(load_kernels());
    });
    const PeerPlan plan = plan_peer_team(team_.info.rank, team_.info.facts, least_room(all));
    team_args_ = plan.team;
    team_args_.device_status = team_.device.status_on_device();

    mapped_.emplace(setup_, Extent{static_cast<std::byte*>(own_.get()), sizeof(Window)});
    Addresses shifts{};
    co_await mapped_->map(shifts);
    ProbeArgs links{.rank = team_args_.rank};
    std::array<int, kMaxGpuRanks> names{};
    for (int peer = 0; peer < team_args_.size; ++peer) {
      names[peer] = team_.oob.name_of(peer);
      team_args_.windows[peer] = mapped_->peers[peer];
      if (team_args_.windows[peer]) links.probes[peer] = &team_args_.window(peer).probes;
    }
    use_own_window(team_args_);
    for (const ProbeStep step : kProbeSteps) {
      co_await setup_.step("the links' probe", all, [&] {
        if (step == ProbeStep::write)
          gpu.copy(gpu.stream(), &team_args_.local->behind, &plan.behind, sizeof plan.behind);
        probe(step, gpu, links, names);
      });
    }
    std::atomic_ref(team_.device.status().failed_words[0]) = &team_args_.local->failed;
  }

  // A peer may still be reading this rank's window after this rank's kernel has ended.
  Task close() override {
    co_await unshare(nullptr);
    if (sharing_ != Sharing::ipc_handle) co_return;
    // MPI lets ranks free their requests, and so their teams, in any order.
    bool is_unused = false;
    co_await mapped_->unmap_within(std::min(10.0, team_.info.settings.timeout / 2), is_unused);
    if (!is_unused) std::ignore = own_.release();
  }

  Task share(Extent buffer, Registration*& shared) override {
    co_await ends_.open(team_);
    co_await free_ended_indices();
    const size_t index = registry_.next_index();
    if (index == kMaxRegistrations)
      throw SetUpFailed(fmt::format("a team holds at most {} registrations", kMaxRegistrations));
    auto mapped = std::make_unique<MappedBuffers>(setup_, buffer);
    Addresses shifts{};
    co_await mapped->map(shifts);
    std::vector<OobMessage> all;
    Gpu& gpu = team_.device.gpu();
    co_await setup_.step("a registration", all, [&] {
      // CUDA has read pageable memory by the time it returns.
      const auto upload = [&](void* to, const void* from, size_t bytes) {
        gpu.copy(gpu.stream(), to, from, bytes);
      };
      upload(team_args_.local->shifts[index], shifts.data(), sizeof shifts);
      mapped->on_device = make_device_team(team_args_, team_.device.status(), index, mapped->peers,
                                           team_.info.settings.timeout, upload);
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
      forget(index);
    }
  }

  void unshare_locally(const Registration* shared) override {
    for (size_t index = 0; index < registered_.size(); ++index) {
      if (registered_[index].get() != shared) continue;
      if (!registered_[index]->outlives_owners()) {
        fail(TUTTI_ERROR_UNSUPPORTED,
             "some rank's range is not from tutti_alloc, so all have to call tutti_deregister");
      }
      registry_.retire(index);
      ended_[index] = true;
    }
  }

  // This rank's earlier calls may still name its buffer, and an unmapping holds up all launches
  // until the GPU is idle. So both steps wait for a GPU on which nothing waits for a peer.
  bool unmap_ended() override {
    const auto is_quiet = [&] {
      return CompletionEvent::gpu_is_quiet(team_.device.gpu().ordinal());
    };
    bool has_more = false;
    for (size_t index = 0; index < registered_.size(); ++index) {
      if (!ended_[index]) continue;
      if (const auto own = ends_.flag(team_args_.rank, index); !own) {
        if (!is_quiet()) return true;
        own = true;
      }
      for (int peer = 0; peer < team_args_.size; ++peer) {
        if (!registered_[index]->maps(peer)) continue;
        if (ends_.flag(peer, index) && is_quiet()) registered_[index]->unmap(peer);
        has_more |= registered_[index]->maps(peer);
      }
    }
    return has_more;
  }

 private:
  using Indices = std::bitset<kMaxRegistrations>;

  // An index is the same on all ranks, so they take it back together.
  Task free_ended_indices() {
    const OobMessage mine = OobMessage::of(ended_);
    std::vector<OobMessage> all;
    co_await team_.oob.gather("the registrations that have ended", mine, all);
    Indices everywhere = ended_;
    for (const OobMessage& each : all) everywhere &= each.as<Indices>();
    for (size_t index = 0; index < everywhere.size(); ++index) {
      if (everywhere[index]) forget(index);
    }
  }

  void forget(size_t index) {
    registered_[index].reset();
    registry_.remove(index);
    ended_[index] = false;
    ends_.flag(team_args_.rank, index) = false;
  }

  Sharing sharing_;
  DeviceMemory own_;
  std::optional<MappedBuffers> mapped_;
  std::array<std::unique_ptr<MappedBuffers>, kMaxRegistrations> registered_;  // as in `registry_`
  Indices ended_;                                                             // by this rank alone
  LocalEnds ends_;
};

}  // namespace

Task open_windows(const TeamView& team, std::unique_ptr<Channel>& channel) {
  std::string first_failure;
  for (const Sharing sharing : {Sharing::descriptor, Sharing::ipc_handle}) {
    auto windows = std::make_unique<PeerWindows>(team, sharing);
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

}  // namespace tutti::cuda_tl
