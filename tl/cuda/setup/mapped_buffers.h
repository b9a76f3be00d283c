// Buffers that the ranks of a team have mapped of each other: their windows, their staging memory,
// and what users register.
#pragma once

#include <array>
#include <vector>

#include "core/progress/own_stream.h"
#include "core/transport/transport.h"
#include "memory/cuda_sharing.h"

namespace tutti::cuda_tl {

// One for each rank.
using Addresses = std::array<uintptr_t, kMaxGpuRanks>;

// A team's GPU, for set-up.
class GpuSetup {
 public:
  explicit GpuSetup(const TeamView& team) : team(team), context(team.device.gpu().ordinal()) {}

  // Runs `body` on this rank's GPU, waits for it there, and gathers how it went on all ranks.
  template <class Step>
  Task step(std::string_view name, std::vector<OobMessage>& all, Step body) {
    const OobMessage mine = attempt([&] {
      const auto scope = context.enter();
      return body();
    });
    co_await until_idle(team.device.gpu());
    co_await team.oob.gather(name, mine, all);
  }

  const TeamView& team;
  PrimaryContext context;
};

// One buffer of each rank, mapped by the peers that GpuLayout::maps names.
class MappedBuffers : public Registration {
 public:
  MappedBuffers(GpuSetup& setup, Extent own) : setup_(setup), own_(own) {}
  MappedBuffers(MappedBuffers&&) = delete;
  ~MappedBuffers();

  // Both are collective. `shifts` gets, for each peer, its address for this rank's buffer less this
  // rank's own. After `unmap`, no peer uses this rank's buffer.
  Task map(Addresses& shifts);
  Task unmap();

  // As `unmap`, but the peers may come in any order, or never. `is_unused` stays false unless all
  // have within so many seconds.
  Task unmap_within(double seconds, bool& is_unused);

  // Whether each rank may free its buffer while the others have it mapped. The same on all ranks.
  bool outlives_owners() const { return outlives_owners_; }
  bool maps(int peer) const { return mappings_[peer] != nullptr; }
  // Involves no other rank.
  void unmap(int peer);

 private:
  Task swap_farewells();
  OobMessage map_peers(std::span<const OobMessage> offers);

  GpuSetup& setup_;
  Extent own_;
  std::array<DeviceMemory, kMaxGpuRanks> mappings_;  // by peer
  bool outlives_owners_ = false;
};

}  // namespace tutti::cuda_tl
