// The memory that a group has registered, which it keeps until that ends. Every function is
// collective, and needs a team that has its GPU.
#pragma once

#include <map>

#include "memory.h"
#include "team.h"

namespace tutti_torch {

class Registry {
 public:
  using PoolId = std::pair<uint64_t, uint64_t>;

  Registry(std::shared_ptr<Team> team, int ranks) : team_(std::move(team)), ranks_(ranks) {}

  // For as long as the group lasts. Gives each rank's address of it.
  std::vector<uintptr_t> share(const Allocation& own) {
    const tutti_registration_t* const registration = add(own);
    std::vector<uintptr_t> addresses(ranks_);
    for (int peer = 0; peer < ranks_; ++peer)
      addresses[peer] = reinterpret_cast<uintptr_t>(tutti_peer_pointer(registration, peer));
    return addresses;
  }

  // Registers the segments that are new. The calls work without that too.
  void add_pool(PoolId id, std::vector<Allocation> segments, int gpu) try {
    const std::scoped_lock lock(mutex_);
    std::vector<Range>& ranges = pools_[id];
    std::erase_if(segments, [&](const Allocation& each) {
      return std::ranges::count(ranges, each.memory.get(), &Range::data) > 0;
    });
    int64_t most = std::ssize(segments);
    team_->use([&](tutti_team_t* team) {
      return tutti_allreduce(team, &most, &most, 1, TUTTI_INT64, TUTTI_MAX, TUTTI_NO_STREAM);
    });
    // A registration has a range of every rank.
    while (std::ssize(segments) < most) segments.emplace_back(gpu, 1);
    for (const Allocation& each : segments) ranges.push_back({each.memory.get(), add(each)});
  } catch (const Unsupported& error) {
    TORCH_WARN(error.what_without_backtrace(), "; calls on the rest of the pool are not zero-copy");
  }

  void remove_pool(PoolId id) {
    const std::scoped_lock lock(mutex_);
    const auto pool = pools_.extract(id);
    TORCH_CHECK_VALUE(pool, "Tutti: the pool is not registered with this group");
    for (const Range& each : pool.mapped()) {
      team_->use([&](tutti_team_t* team) { return tutti_deregister(team, each.registration); });
      team_->let_go(each.data);
    }
  }

 private:
  struct Range {
    void* data;
    tutti_registration_t* registration;
  };

  tutti_registration_t* add(const Allocation& own) {
    tutti_registration_t* registration = nullptr;
    team_->use([&](tutti_team_t* team) {
      return tutti_register(team, own.memory.get(), own.bytes, &registration);
    });
    team_->keep(own.memory);
    return registration;
  }

  std::shared_ptr<Team> team_;
  int ranks_;
  std::mutex mutex_;
  std::map<PoolId, std::vector<Range>> pools_;
};

}  // namespace tutti_torch
