// A team's algorithms, each with its channel and its send/recv transport once those are open.
// Works on any thread but where a function says otherwise.
#pragma once

#include <array>
#include <mutex>
#include <ranges>
#include <shared_mutex>

#include "core/route/start_vote.h"
#include "core/transport/team_state.h"
#include "record/snapshot.h"
#include "select/score_map.h"

namespace tutti {

struct Route {
  AlgorithmId id;
  const Algorithm* algorithm;
  std::string name;  // as "cuda/packet"
  ReduceSet reductions;
  bool is_costly;                     // as its transport is
  bool is_deferred = false;           // only a StartVote may start it; for the Selector's thread
  bool comes_last = false;            // whatever its score; likewise
  Channel* channel = nullptr;         // once it is open; for the Selector's thread
  std::shared_ptr<P2pTransport> p2p;  // from its first pair on

  struct Use {
    uint64_t calls;
    uint64_t bytes;
  };
  mutable std::array<Use, kCallNames.size()> uses{};  // read through atomic_ref
};

// Warns on rank 0, and only informs on the others, which mostly have the same to say.
void tell(const TeamInfo& team, const std::string& warning);

// What came of a pair's set-up.
struct PairRoute {
  Route* route = nullptr;
  std::optional<Error> refusal;  // where there is none
  Route* deferred = nullptr;     // the costly one that it stands in for
  StartVote vote;                // on starting that
};

class Routes {
 public:
  explicit Routes(TeamState& team);

  std::span<const TransportTraits> traits() const { return traits_; }
  Route& operator[](AlgorithmId id) { return routes_[id.transport][id.algorithm]; }
  auto all() { return routes_ | std::views::join; }
  auto all() const { return routes_ | std::views::join; }

  // With `peer` alone: the best route for their messages. If neither has one to send yet, which
  // `prepares` says, the next best stands in for a costly one.
  Task connect(int peer, tutti_memory_t memory, bool prepares, PairRoute& made);
  // At the first message of such a pair: the costly route, or else the stand-in again.
  Task reconnect(int peer, PairRoute& stand_in, double timeout, PairRoute& made);

  // For statistics, the trace and `last_choice`.
  void note_use(Route& route, tutti_collective_t call, uint64_t bytes, tutti_memory_t memory,
                uint64_t number);
  void note_use(Route& route, const P2pOp& op);
  const char* last_choice() const { return last_choice_.load(std::memory_order_relaxed); }

  // So far, with an estimate for the kernels that graphs have replayed.
  std::vector<AlgorithmUse> uses() const;
  // Since the first call.
  double seconds_in_use() const;

  // As a Channel's.
  Urgency progress();
  void release_streams();

  // The rest is for the Selector's thread.
  void adopt(std::unique_ptr<Channel> channel);
  // What a failed set-up has left, where freeing it would have waited for work on the GPU.
  void keep_half_open(std::unique_ptr<Channel> channel) {
    half_open_.push_back(std::move(channel));
  }
  Task unshare(const Registration* shared);
  void unshare_locally(const Registration* shared);
  bool unmap_ended();
  Task close();
  void free_channels();
  std::string statistics() const;

 private:
  P2pTransport& p2p_of(Route& route);
  Pair pair_with(int peer, tutti_memory_t memory) const;
  Task try_route(Route& route, Pair& pair, PairRoute& made, std::string& why_not);

  TeamState& team_;
  std::vector<TransportTraits> traits_;
  std::vector<std::vector<Route>> routes_;  // by transport and algorithm
  std::atomic<const char*> last_choice_ = "";
  std::atomic<Clock::time_point> first_use_ = Clock::time_point{};
  std::vector<std::unique_ptr<Channel>> half_open_;

  std::mutex p2p_mutex_;  // for making a Route's `p2p`
  std::shared_mutex channels_mutex_;
  std::vector<std::unique_ptr<Channel>> channels_;
};

}  // namespace tutti
