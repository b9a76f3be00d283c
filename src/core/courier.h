// Takes a team's messages to their links. They share no order with its collectives.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/message_link.h"
#include "core/request.h"

namespace tutti {

class Courier {
 public:
  // Returns once its argument is true, and drives the team meanwhile.
  using Wait = std::function<void(const std::function<bool()>&)>;

  // With `mixes_memory`, any link may have device buffers to copy.
  Courier(TeamContext& team, Router& router, bool mixes_memory);

  // Only a request on a stream waits, and only for set-up.
  void submit(Request& request, const Wait& wait);
  // Sets up the links to all ranks, but for those of GPUs on different nodes, which cost too much.
  void connect_all(bool on_device, const Label& label, const Wait& wait);

  // For a caller's thread. True if anything moved.
  bool drive();
  // For the two service threads.
  Need serve_calls();
  Need serve_set_up();
  // As a Channel's.
  void release_streams();
  // Once all messages have ended.
  void let_go_of_gpu();

  bool idle() const;
  // For a request that is in no lane: whether the GPU has let go of its buffers.
  bool has_left_gpu(Request& request);

 private:
  std::span<const std::unique_ptr<MessageLink>> links() const { return {links_.data(), count_}; }
  MessageLink* find(int peer, bool on_device, const Label* to_set_up);
  bool calls_cuda(const MessageLink& link) const { return link.on_device() || mixes_memory_; }
  bool advance(bool cuda);
  Need serve(bool cuda);

  void push(Request& request);
  void enqueue(Request& request, const Wait& wait);
  void begin_legs(Request& request, const Wait& wait);
  void end_legs(Request& request);
  void prepare_for_graphs(MessageLink::Way& way);
  std::shared_ptr<WorkEnd> take_end();
  void begin_ready(Request& request);
  void launch(Request& request, bool may_wait);

  TeamContext& team_;
  Router& router_;
  const bool mixes_memory_;

  std::mutex mutex_;
  std::map<std::pair<int, bool>, MessageLink*> by_peer_;
  std::vector<std::unique_ptr<MessageLink>> links_;  // never moves; filled up to `count_`
  std::atomic<size_t> count_ = 0;

  Lock ends_mutex_;
  std::vector<std::shared_ptr<WorkEnd>> ends_;

  std::atomic<bool> attended_[2] = {};  // as for a Lane, by whether the links call CUDA
};

}  // namespace tutti
