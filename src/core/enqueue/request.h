// Calls that are prepared or under way, and the pool that they come from.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "core/ops/args.h"
#include "core/route/selector.h"
#include "core/transport/p2p_op.h"
#include "support/lock.h"

namespace tutti {

class Team;
struct Request;

// What a team does in its turn: a call, or a step of its own.
struct CollOp {
  enum class Kind { call, form, prepare, share, unshare, close };

  Request* request = nullptr;
  Kind kind = Kind::call;
  Call call;
  BufferAttrs buffers;
  Label label;
  Extent to_share;
  Registration* registration = nullptr;

  // Set at each start.
  SelectionKey key;
  int ordinal = -1;  // the GPU to take if the team has none yet
  Route* route = nullptr;
  uint64_t after_device = 0;
  uint64_t host_ticket = 0;
  Signature noted;  // as in the flight recorder
  // The dispatcher's era in which all this holds for the same call again.
  uint64_t repeatable_era = 0;
};

enum class CallMode { blocking, request, stream, captured };

struct Request {
  std::shared_ptr<Team> team;      // while a caller holds the request
  tutti_team_t* handle = nullptr;  // that team's
  std::vector<CollOp> storage;
  std::span<CollOp> colls;  // it has these or a group of messages
  P2pGroup group;

  CallMode mode = CallMode::request;
  tutti_stream_t stream = nullptr;
  StreamInfo context;      // the stream's
  Capture capture;         // in that form
  std::thread::id thread;  // that started it
  int polls_at_once = 0;   // before an op that finds the team idle goes into a queue
  // Once no op is in a queue, other threads are done with the request and the rest may be read.
  std::atomic<int> in_queues = 0;
  std::atomic<int> unissued = 0;
  uint64_t device_ticket = 0;
  std::optional<Error> error;
  std::atomic<bool> refused = false;

  // For messages on a stream.
  std::vector<const P2pOp*> unbegun;
  std::vector<const P2pOp*> begun;
  std::shared_ptr<CompletionEvent>
      end;  // while they are issued, and afterwards if the host waits for them

  // The waiting caller's.
  bool running = false;
  uint64_t progress_seen = 0;
  WaitTimer wait_timer;
  std::optional<Clock::time_point> draining_since;

  bool on_stream() const { return mode == CallMode::stream || mode == CallMode::captured; }
  const Label& label() const { return colls.empty() ? group.label() : colls.back().label; }
  // The first reason stands. Ops may end on several threads at once.
  void refuse(const Error& why) {
    if (!refused.exchange(true)) error = why;
  }
};

class RequestPool {
 public:
  // With `colls` ops. Allocates only to hold more than it ever has.
  Request& take(size_t colls) {
    Request* request = take_own();
    if (!request) request = &another();
    if (request->storage.size() < colls) request->storage.resize(colls);
    request->colls = std::span(request->storage).first(colls);
    for (CollOp& coll : request->colls) {
      coll.request = request;
      coll.repeatable_era = 0;
    }
    request->group.clear();
    request->running = false;
    request->draining_since.reset();
    request->error.reset();
    return *request;
  }

  // As it was given back. Null for any thread but the team's maker, and while it is in use.
  Request* take_own() {
    if (std::this_thread::get_id() != maker_ || !own_is_free_.load(std::memory_order_acquire))
      return nullptr;
    own_is_free_.store(false, std::memory_order_relaxed);
    return &own_;
  }

  // It may still be running.
  void give_back(Request& request) {
    if (&request == &own_ && request.in_queues == 0)
      return own_is_free_.store(true, std::memory_order_release);
    const std::scoped_lock lock(mutex_);
    free_.push_back(&request);
  }

 private:
  Request& another() {
    const std::scoped_lock lock(mutex_);
    const auto oldest_runs = [&] { return !free_.empty() && free_.front()->in_queues > 0; };
    // It may run for long, as a receive does, and must not hide the others.
    if (oldest_runs()) {
      free_.push_back(free_.front());
      free_.pop_front();
    }
    if (free_.empty() || oldest_runs()) return all_.emplace_back();
    Request& oldest = *free_.front();
    free_.pop_front();
    return oldest;
  }

  // One thread's calls, one after another, need only this and take no lock here.
  const std::thread::id maker_ = std::this_thread::get_id();
  Request own_;
  std::atomic<bool> own_is_free_ = true;

  Lock mutex_;
  std::deque<Request> all_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<Request*> free_{&memory_};  // oldest first
};

}  // namespace tutti
