// Finds the algorithm for a call, and opens its channel at first use. One thread at a time, but
// where a function says otherwise.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "core/call.h"
#include "core/transport.h"
#include "select/situation.h"

namespace tutti {

struct Route {
  AlgorithmId id;
  const Algorithm* algorithm;
  std::string name;  // as "cuda/packet"
  Folds folds;
  Channel* channel = nullptr;        // once it is open
  std::unique_ptr<Carrier> carrier;  // from its first pair on

  struct Use {
    uint64_t calls;
    uint64_t bytes;
  };
  std::array<Use, kCallNames.size()> uses{};
};

// All that a choice depends on. It is the same on all ranks.
struct Demand {
  tutti_collective_t collective{};
  tutti_memory_t memory{};
  uint64_t size = 0;
  std::optional<Fold> fold;  // its scale does not count
  bool mixed = false;
  bool device_counts = false;
};

class Router {
 public:
  explicit Router(TeamContext& team);

  // After the team's facts have changed.
  void rebuild_map();

  // Whether anything could run it on host memory as the team began. The same on all ranks, at any
  // time and on any thread.
  bool serves_host(tutti_collective_t collective) const { return contains(on_host_, collective); }

  // Null unless the call can start with no set-up.
  Route* find(const Demand& demand);
  // Collective. Opens candidates in turn until `find` succeeds or none is left. `ordinal` is the
  // GPU to use if the team has none yet.
  Task set_up(Demand demand, int ordinal);
  // Collective. The same for `demand` at every size. Leaves it at a size that nothing can run, or
  // else sets `met`.
  Task set_up_sizes(Demand& demand, int ordinal, bool& met);
  Task set_up_all(tutti_memory_t memory, int ordinal);
  // On all ranks alike. Lets set-up try again what threw PutOff, if there is any and, with a
  // demand, if that could then be met.
  bool restore_put_off(const Demand* needed_for = nullptr);
  // For a demand that set-up could not meet.
  Error why_not(const Demand& demand) const;

  // Keeps a channel that no algorithm opened.
  void adopt(std::unique_ptr<Channel> channel);

  // Collective. Gives the reason where the buffers cannot be registered.
  Task share(Extent buffer, int ordinal, Registration*& shared, std::optional<Error>& refusal);
  Task unshare(const Registration* shared);

  // The next six work on any thread, at any time.
  // With `peer` alone. Sets `route` to the best one for their messages, or else gives the reason.
  Task connect(int peer, tutti_memory_t memory, Route*& route, std::optional<Error>& refusal);
  // For statistics, the trace and `last_choice`.
  void note_use(Route& route, tutti_collective_t call, uint64_t bytes, tutti_memory_t memory,
                uint64_t number);
  void note_use(Route& route, const Leg& leg);
  const char* last_choice() const { return last_choice_.load(std::memory_order_relaxed); }
  Need serve();
  void release_streams();

  Task close();
  void free_channels();

  Situation situation() const;
  std::string statistics() const;

 private:
  Route& route_of(AlgorithmId id) { return routes_[id.transport][id.algorithm]; }
  Route* first_candidate(const Demand& demand);
  Task open(Route& route);
  Carrier& carrier_of(Route& route);

  TeamContext& team_;
  std::vector<TransportTraits> traits_;
  bool surveyed_;
  std::vector<Dropped> dropped_;
  std::vector<AlgorithmId> put_off_;  // some of those
  ScoreMap map_;
  EnumSet on_host_ = 0;
  std::vector<std::vector<Route>> routes_;  // by transport and algorithm

  std::atomic<const char*> last_choice_ = "";
  std::mutex carriers_mutex_;
  std::shared_mutex channels_mutex_;
  std::vector<std::unique_ptr<Channel>> channels_;
  // What a failed set-up has left, where freeing it would have waited for work on the GPU.
  std::vector<std::unique_ptr<Channel>> half_open_;
};

}  // namespace tutti
