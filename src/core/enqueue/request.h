// Calls that are prepared or under way, and the pool that they come from. A request holds
// collectives, messages or both.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "core/ops/args.h"
#include "core/route/routes.h"
#include "core/transport/p2p_op.h"
#include "support/lock.h"

namespace tutti {

class Team;
struct Request;

// What a team does in its turn: a collective, or an operation on the team itself.
struct CollOp {
  enum class Kind { call, form, prepare, share, unshare, close };

  Request* request = nullptr;
  std::atomic<int>* pending = nullptr;  // its `in_queues`
  Kind kind = Kind::call;
  Call call;
  std::optional<Call> as_given;  // where `call` has been cut to what the peers sent
  BufferAttrs buffers;
  Label label;
  Extent to_share;
  Registration* registration = nullptr;

  // Set at each start.
  int ordinal = -1;  // the GPU to take if the team has none yet
  Route* route = nullptr;
  uint64_t after_device = 0;
  uint64_t host_ticket = 0;
  Signature noted;    // as in the flight recorder
  uint64_t mark = 0;  // what RunAhead has mixed into the call's digest
};

enum class CallMode { blocking, request, stream, captured };

struct Request {
  std::shared_ptr<Team> team;      // while a caller holds the request
  tutti_team_t* handle = nullptr;  // that team's
  std::vector<CollOp> storage;
  std::span<CollOp> colls;  // the part of it that is in use
  P2pGroup group;

  CallMode mode = CallMode::request;
  tutti_stream_t stream = nullptr;
  StreamInfo context;      // the stream's
  Capture capture;         // in that mode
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
  WaitTimer wait_timer;
  std::optional<Clock::time_point> draining_since;

  // Forgets what an earlier start has left.
  void restart(CallMode new_mode, int polls) {
    mode = new_mode;
    if (!on_stream()) context = {};
    polls_at_once = polls;
    device_ticket = 0;
    error.reset();
    refused.store(false, std::memory_order_relaxed);
    end.reset();
    wait_timer.reset();
  }
  bool on_stream() const { return mode == CallMode::stream || mode == CallMode::captured; }
  // For a wait for all of it.
  Label label() const {
    if (group.empty()) return colls.back().label;
    Label both = group.label();
    if (!colls.empty()) both.timeout += colls.back().label.timeout;
    return both;
  }
  CollOp& add_coll() {
    if (storage.size() == colls.size()) storage.push_back({this, &in_queues});
    colls = std::span(storage).first(colls.size() + 1);
    return colls.back();
  }
  // The first reason stands. Ops may end on several threads at once.
  void refuse(const Error& why) {
    if (!refused.exchange(true)) error = why;
  }
};

// Works on any thread, and allocates only to hold more than it ever has.
class RequestPool {
 public:
  struct GiveBack {
    RequestPool* pool;
    void operator()(Request* request) const { pool->give_back(*request); }
  };
  using Owned = std::unique_ptr<Request, GiveBack>;

  // An empty one.
  Owned take() {
    const bool is_own =
        std::this_thread::get_id() == maker_ && own_is_free_.load(std::memory_order_acquire);
    if (is_own) own_is_free_.store(false, std::memory_order_relaxed);
    Request& request = is_own ? own_ : others_.lock()->take();
    request.colls = {};
    request.group.clear();
    request.running = false;
    request.draining_since.reset();
    request.error.reset();
    return {&request, GiveBack{this}};
  }

  // It may still be running.
  void give_back(Request& request) {
    if (&request == &own_ && request.in_queues == 0)
      return own_is_free_.store(true, std::memory_order_release);
    others_.lock()->free.push_back(&request);
  }

 private:
  struct Others {
    Request& take() {
      const auto oldest_runs = [&] { return !free.empty() && free.front()->in_queues > 0; };
      // It may run for long, as a receive does, and must not hide the others.
      if (oldest_runs()) {
        free.push_back(free.front());
        free.pop_front();
      }
      if (free.empty() || oldest_runs()) return all.emplace_back();
      Request& oldest = *free.front();
      free.pop_front();
      return oldest;
    }

    std::deque<Request> all;
    std::pmr::unsynchronized_pool_resource memory;
    std::pmr::deque<Request*> free{&memory};  // oldest first
  };

  // One thread's calls, one after another, need only this and take no lock here.
  const std::thread::id maker_ = std::this_thread::get_id();
  Request own_;
  std::atomic<bool> own_is_free_ = true;
  Guarded<Others> others_;
};

using OwnedRequest = RequestPool::Owned;

}  // namespace tutti
