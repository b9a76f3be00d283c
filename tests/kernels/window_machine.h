// A team whose collectives' kernels run on the simulator, with the library's own table, plans,
// registry and selection.
#pragma once

#include <deque>
#include <map>

#include "core/ops/args.h"
#include "tests/kernels/cpu_kernels.h"
#include "tests/kernels/example_algorithm.h"
#include "tests/kernels/machine.h"
#include "tl/cuda/algorithms/fused.h"
#include "tl/cuda/algorithms/host_window.h"
#include "tl/cuda/device_team.h"
#include "tl/cuda/registry.h"

namespace tutti::cuda_tl {

inline std::vector<size_t> rows_that_run(tutti_collective_t collective) {
  std::vector<size_t> rows;
  for (size_t row = 0; row < kRows; ++row) {
    if (contains(kTraits[row].collectives, collective)) rows.push_back(row);
  }
  return rows;
}

// The ring has the even ranks and then the odd. With `neighbours_only` it is all that links them,
// and is used both ways round. Otherwise they share a GPU.
inline TeamFacts team_on_ring(int size, bool neighbours_only = false) {
  std::vector<int> ring(size);
  std::vector<RankPlacement> placements;
  for (int place = 0; place < size; ++place) {
    ring[place] = place * 2 < size ? place * 2 : (place - (size + 1) / 2) * 2 + 1;
    placements.push_back({std::to_string(place)});
  }
  std::vector links(size_t(size) * size,
                    Link{neighbours_only ? LinkKind::none : LinkKind::same_gpu});
  for (int place = 0; neighbours_only && place < size; ++place) {
    const int rank = ring[place];
    const int next = ring[(place + 1) % size];
    links[rank * size + next] = links[next * size + rank] = {LinkKind::nvlink, 1};
    links[rank * size + rank] = {LinkKind::same_gpu};
  }
  TeamFacts facts{.size = size, .gpus = arrange(placements, links)};
  facts.gpus->ring = ring;
  return facts;
}

// One GPU's. With `registers`, each buffer is in `registry` for as long as it lasts.
class GpuMemory : public test::Memory {
 public:
  GpuMemory(test::Simulator& simulator, int gpu, Registry* registry)
      : simulator_(simulator), gpu_(gpu), registry_(registry) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    std::shared_ptr<std::byte> buffer = simulator_.allocate(bytes);
    test::Simulator::place(buffer.get(), bytes, gpu_);
    if (!registry_) return buffer;
    const size_t index = registry_->next_index();
    registry_->add({buffer.get(), bytes});
    return {buffer.get(), [this, buffer, index](std::byte* /*data*/) { registry_->remove(index); }};
  }
  void copy(void* to, const void* from, size_t bytes) override { simulator_.copy(to, from, bytes); }

 private:
  test::Simulator& simulator_;
  int gpu_;
  Registry* registry_;
};

class WindowMachine : public Machine {
 public:
  enum Windows { kOnGpus, kOnHost };

  WindowMachine(const TeamFacts& facts, Windows where, int blocks, uint32_t seed)
      : Machine(facts.size, seed), registries_(size), tickets_(size) {
    std::vector<Window*> windows(size);
    for (int rank = 0; rank < size; ++rank) {
      const size_t bytes = where == kOnHost ? kHostWindowBytes : sizeof(Window);
      windows[rank] = reinterpret_cast<Window*>(reserve(bytes, alignof(Window)));
      place(windows[rank], bytes, where == kOnHost ? size : rank);
    }
    for (int rank = 0; rank < size; ++rank) {
      const PeerPlan plan = plan_peer_team(rank, facts, {blocks});
      TeamArgs& team = teams_.emplace_back(
          where == kOnHost ? plan_host_team(rank, size, blocks, &make<HostWindowLocal>())
                           : plan.team);
      for (int peer = 0; peer < size; ++peer) {
        if (where == kOnHost || facts.gpus->maps(rank, peer)) team.windows[peer] = windows[peer];
      }
      if (where == kOnGpus) use_own_window(team);
      team.local->behind = plan.behind;
      team.device_status = &status(rank);
      status(rank).failed_words[0] = &team.local->failed;
      memories_.emplace_back(*this, rank, nullptr);
      memories_.emplace_back(*this, rank, where == kOnGpus ? &registries_[rank] : nullptr);
      // All ranks have the same addresses, so a shift is 0. A wrong index mostly finds this one.
      registries_[rank].add({});
      std::ranges::fill(team.local->shifts[0], uintptr_t{1} << 62);
    }
  }

  // Chunks are cut small, so that short calls take several rounds.
  WindowMachine(int size, int blocks, uint32_t seed = 1, bool neighbours_only = false,
                Windows where = kOnGpus)
      : WindowMachine(team_on_ring(size, neighbours_only), where, blocks, seed) {
    for (TeamArgs& team : teams_) {
      team.staging_in_l2 = team.ring_slice = team.max_piece = 2 * kTileBytes;
      team.max_round = 4 * kTileBytes;
      team.crosses_links |= size > 3;  // so that both kinds of plan are run
    }
  }

  Memory& memory(int rank, bool registered) { return memories_[2 * rank + (registered ? 1 : 0)]; }
  // In a team of two, whose other rank has not taken it.
  bool has_sent_header(int rank) const {
    const auto& headers = teams_[rank].window(1 - rank).headers;
    return headers[0][rank][0].first != 0 || headers[1][rank][0].first != 0;
  }
  // At the start of its first halves, or of the ring's first slots that it sends to.
  bool has_staged(int rank) const {
    const TeamArgs& team = teams_[rank];
    const auto is_used = [](const std::byte* from) {
      return std::count(from, from + 32 * kKiB, std::byte{}) != 32 * kKiB;
    };
    return is_used(team.own().staging) || is_used(team.own().staging + team.staging_slice) ||
           is_used(team.window(team.local->behind[0][size - 1]).ring);
  }

  // Returns at the kernel's ticket, which alone has to make the output visible, as it does for a
  // blocking call. Windows on the host choose their own row.
  void call(int rank, size_t row, const tutti_call_t& given, bool polls_abort = false,
            uint64_t number = 0) {
    TeamArgs& team = teams_[rank];
    team.warps = max_threads / kLanes;
    Call call;
    read_call(given, rank, size, call);
    KernelArgs args{
        .timeout = 7, .ticket = ++tickets_[rank], .number = number, .polls_abort = polls_abort};
    if (team.on_host) row = host_row_of(call.exchange);
    NormArgs norm{call.norm.value_or(Norm{})};
    KernelArgs fused_args = args;
    if (const auto grid =
            norm.rows > 0 ? plan_norm(row, team, call.exchange, fused_args, norm) : std::nullopt) {
      ++launches_by_protocol[fused_args.signature.protocol];
      return launch_in_waves(rank, with_norm_kernel(fused_args), *grid, fused_args, norm);
    }
    if (call.widening && call.widening->count > 0) {
      if (const auto grid = plan_widened(row, team, call.exchange, fused_args, *call.widening))
        return launch_in_waves(rank, collective_kernel(fused_args), *grid, fused_args);
      ++launches_by_protocol[0];
      launch_on_cpu(widening_kernel(), narrowed(plan_widening(*call.widening, 2)), *call.widening);
    }
    Grid grid = plan_call(row, team, call.exchange, args);
    registries_[rank].look_up(rank, call.exchange, args);
    const void* kernel = collective_kernel(args);
    if (runs_example) {
      grid = plan_example(team, args);
      args.blocks = grid.blocks;
      kernel = reinterpret_cast<const void*>(example_kernel);
    }
    contains(kUneven, given.collective)
        ? launch_in_waves(rank, kernel, grid, args, tables_of(call.exchange))
        : launch_in_waves(rank, kernel, grid, args);
    if (norm.rows == 0) return;
    ++launches_by_protocol[0];
    const Grid local = plan_local_norm(norm, 2, team.warps);
    launch_on_cpu(local_norm_kernel(norm.type, norm.piece_cells), local, norm);
    synchronize();
  }

  // Fails all ranks as another kernel of the team would: at once or soon, as `seed` has it.
  void fail_at_some_moment(uint32_t seed) {
    spawn(0, [this, seed] {
      sleep(mix(0, seed) % (seed % 5 < 2 ? 300 : 150'000));
      for (int rank = 0; rank < size; ++rank) {
        abort(rank);
        GpuAtomic(*status(rank).failed_words[0]).store(1, kRelaxed);
      }
    });
  }

  // For a user's kernel, with `buffers` as if they were registered.
  tutti_device_team_t device_team(int rank, std::span<void* const> buffers) {
    return make_device_team(
        teams_[rank], status(rank), 1, buffers, 7,
        [](void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); });
  }

  // A warp each for the flags, the plans and the headers.
  uint32_t max_threads = 3 * kLanes;
  bool runs_example = false;  // which has no row, in place of any that has
  bool always_gates = false;
  int header_blocks = 0;
  std::map<int, int> launches_by_protocol;  // of kernels with a norm; 0 for a local step

 private:
  Grid narrowed(Grid grid) const { return {grid.blocks, std::min(grid.threads, max_threads)}; }

  // The ranks differ in their waves and gates.
  template <class... More>
  void launch_in_waves(int rank, const void* kernel, Grid grid, KernelArgs& args,
                       const More&... more) {
    header_blocks += args.header_blocks;
    const uint32_t fewer = args.ticket % 3 == 0 ? (args.ticket / 3 + rank) % grid.blocks : 0;
    if (always_gates || (args.ticket + rank) % 4 == 0)
      launch_on_cpu(gate_kernel(), {1, kLanes}, args, teams_[rank]);
    for_each_wave(args, narrowed(grid), grid.blocks - fewer,
                  [&](Grid wave) { launch_on_cpu(kernel, wave, args, teams_[rank], more...); });
    const SystemAtomic done(status(rank).device_done);
    while (done.load(std::memory_order_acquire) != args.ticket) spin_pause();
  }

  std::vector<TeamArgs> teams_;
  std::vector<Registry> registries_;
  std::deque<GpuMemory> memories_;
  std::vector<uint64_t> tickets_;
};

}  // namespace tutti::cuda_tl
