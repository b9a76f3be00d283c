// Finds the algorithm for a call, and opens its channel at first use. One thread at a time, but
// where a function says otherwise.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "core/ops/args.h"
#include "core/transport/team_state.h"
#include "report/team_description.h"

namespace tutti {

struct Route {
  AlgorithmId id;
  const Algorithm* algorithm;
  std::string name;  // as "cuda/packet"
  ReduceSet reductions;
  Channel* channel = nullptr;         // once it is open
  std::unique_ptr<P2pTransport> p2p;  // from its first pair on

  struct Use {
    uint64_t calls;
    uint64_t bytes;
  };
  std::array<Use, kCallNames.size()> uses{};
};

// All that a choice depends on. It is the same on all ranks.
struct SelectionKey {
  tutti_collective_t collective{};
  tutti_memory_t memory{};
  uint64_t size = 0;
  std::optional<ReduceSpec> reduction;  // its scale does not count
  bool mixed = false;
  bool device_counts = false;
};

class Selector {
 public:
  explicit Selector(TeamState& team);

  // After the team's facts have changed.
  void rebuild_map();

  // Whether anything could run it on host memory as the team began. The same on all ranks, at any
  // time and on any thread.
  bool serves_host(tutti_collective_t collective) const { return contains(on_host_, collective); }

  // Null unless the call can start with no set-up.
  Route* find(const SelectionKey& key);
  // Collective. Opens candidates in turn until `find` succeeds or none is left. `ordinal` is the
  // GPU to use if the team has none yet.
  Task set_up(SelectionKey key, int ordinal);
  // Collective. The same for `key` at every size. Leaves it at a size that nothing can run, or
  // else sets `met`.
  Task set_up_sizes(SelectionKey& key, int ordinal, bool& met);
  Task set_up_all(tutti_memory_t memory, int ordinal);
  // On all ranks alike. Lets set-up try again what threw PutOff, if there is any and, with a
  // key, if that could then be met.
  bool restore_put_off(const SelectionKey* needed_for = nullptr);
  // For a key that set-up could not meet.
  Error why_not(const SelectionKey& key) const;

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
  void note_use(Route& route, const P2pOp& op);
  const char* last_choice() const { return last_choice_.load(std::memory_order_relaxed); }
  Need serve();
  void release_streams();

  Task close();
  void free_channels();

  TeamDescription description() const;
  std::string statistics() const;

 private:
  Route& route_of(AlgorithmId id) { return routes_[id.transport][id.algorithm]; }
  Route* first_candidate(const SelectionKey& key);
  Task open(Route& route);
  P2pTransport& p2p_of(Route& route);

  TeamState& team_;
  std::vector<TransportTraits> traits_;
  bool gpus_sought_;
  std::vector<Dropped> dropped_;
  std::vector<AlgorithmId> put_off_;  // some of those
  ScoreMap map_;
  EnumSet on_host_ = 0;
  std::vector<std::vector<Route>> routes_;  // by transport and algorithm

  std::atomic<const char*> last_choice_ = "";
  std::mutex p2p_mutex_;
  std::shared_mutex channels_mutex_;
  std::vector<std::unique_ptr<Channel>> channels_;
  // What a failed set-up has left, where freeing it would have waited for work on the GPU.
  std::vector<std::unique_ptr<Channel>> half_open_;
};

}  // namespace tutti
