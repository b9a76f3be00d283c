// Takes a team's messages to their links. They share no order with its collectives.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/enqueue/p2p_connection.h"
#include "core/enqueue/request.h"

namespace tutti {

class P2pEnqueue {
 public:
  // Returns once its argument is true, and drives the team meanwhile.
  using Wait = std::function<void(const std::function<bool()>&)>;

  // With `mixes_memory`, any link may have device buffers to copy.
  P2pEnqueue(TeamState& team, Selector& selector, bool mixes_memory);

  // Only a request on a stream waits, and only for set-up.
  void submit(Request& request, const Wait& wait);
  // Sets up the links to all ranks, but for those of GPUs on different nodes, which cost too much.
  void connect_all(bool on_device, const Label& label, const Wait& wait);

  // For a caller's thread. True if anything moved.
  bool drive();
  // For the two progress threads.
  Need serve_calls();
  Need serve_set_up();
  // As a Channel's.
  void release_streams();
  // Once all messages have ended.
  void let_go_of_gpu();

  bool idle() const;
  // For a request that is in no queue: whether the GPU has let go of its buffers.
  bool has_left_gpu(Request& request);

 private:
  std::span<const std::unique_ptr<P2pConnection>> connections() const {
    return {connections_.data(), count_};
  }
  P2pConnection* find(int peer, bool on_device, const Label* to_set_up);
  bool calls_cuda(const P2pConnection& connection) const {
    return connection.on_device() || mixes_memory_;
  }
  bool advance(bool cuda);
  Need serve(bool cuda);

  void push(Request& request);
  void enqueue(Request& request, const Wait& wait);
  void begin_ops(Request& request, const Wait& wait);
  void end_ops(Request& request);
  void prepare_for_graphs(P2pConnection::Direction& direction);
  std::shared_ptr<CompletionEvent> take_end();
  void begin_ready(Request& request);
  void launch(Request& request, bool may_wait);

  TeamState& team_;
  Selector& selector_;
  const bool mixes_memory_;

  std::mutex mutex_;
  std::map<std::pair<int, bool>, P2pConnection*> by_peer_;
  std::vector<std::unique_ptr<P2pConnection>> connections_;  // never moves; filled up to `count_`
  std::atomic<size_t> count_ = 0;

  Lock ends_mutex_;
  std::vector<std::shared_ptr<CompletionEvent>> ends_;

  std::atomic<bool> attended_[2] = {};  // as for an OpQueue, by whether the links call CUDA
};

}  // namespace tutti
