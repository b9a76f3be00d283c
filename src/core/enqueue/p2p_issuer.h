// Takes a team's sends and receives to their connections. As in MPI, each pair and direction has an
// order of its own, apart from the collectives'. Works on any thread.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/enqueue/p2p_connection.h"
#include "core/enqueue/request.h"

namespace tutti {

class P2pIssuer {
 public:
  // Returns once its argument is true, and drives the team meanwhile.
  using Wait = std::function<void(const std::function<bool()>&)>;

  P2pIssuer(TeamState& team, Routes& routes);

  // Refuses what cannot be captured, before any part of the request is issued.
  void check_captured(Request& request, const Wait& wait);
  // Only a request on a stream waits, and only for set-up.
  void submit(Request& request, const Wait& wait);
  // Begins to set up the connections to these ranks. What it gives is true once that has ended.
  std::function<bool()> connect(std::span<const int32_t> peers, bool on_device, const Label& label);

  // As Enqueue's, for the label's tag. Connects to the ranks that are waiting for that.
  int probe(const Label& label);

  bool busy(ProgressRole role) const;
  // True if anything moved.
  bool advance(ProgressRole role);
  // As a Channel's.
  Urgency progress();
  void release_streams();
  // Once all messages have ended.
  void release_gpu();

  // For a request that is in no queue: whether the GPU has let go of its buffers.
  bool has_left_gpu(Request& request);

 private:
  std::span<const std::unique_ptr<P2pConnection>> connections() const {
    return {connections_.data(), count_};
  }
  enum class Purpose { prepare, issue, capture };
  P2pConnection* find(int peer, bool on_device, Purpose purpose, const Label& label);
  ProgressRole role_of(const P2pConnection& connection) const {
    // In a team that mixes memory, any connection may have device buffers to copy.
    return connection.on_device() || team_.info.mixes_memory ? ProgressRole::setup
                                                             : ProgressRole::proxy;
  }

  void push(Request& request);
  void enqueue(Request& request, const Wait& wait);
  void begin_ops(Request& request, const Wait& wait);
  void end_ops(Request& request);
  void prepare_for_graphs(P2pConnection::Direction& direction);
  std::shared_ptr<CompletionEvent> take_end();
  void begin_ready(Request& request);
  void launch(Request& request, bool may_wait);

  TeamState& team_;
  Routes& routes_;
  std::atomic<uint64_t> starts_ = 0;  // of requests on streams

  Guarded<std::map<std::pair<int, bool>, P2pConnection*>> by_peer_;
  std::vector<std::unique_ptr<P2pConnection>> connections_;  // never moves; filled up to `count_`
  std::atomic<size_t> count_ = 0;
  std::atomic<int> last_probed_ = -1;  // the sender that was found last
  Guarded<std::vector<std::shared_ptr<CompletionEvent>>> ends_;
};

}  // namespace tutti
