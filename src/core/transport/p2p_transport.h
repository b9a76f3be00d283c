// What a transport gives the core for messages.
#pragma once

#include <memory>
#include <span>

#include "core/progress/progress_thread.h"
#include "core/transport/p2p_op.h"
#include "core/transport/team_view.h"
#include "support/task.h"
#include "topo/layout.h"

namespace tutti {

class RecvQueue;
class TagMatcher;

// Two ranks that set up a route between them, with no other rank involved.
struct Pair {
  const TeamView& team;
  int peer;
  std::string_view route;      // tells apart their set-ups, which may be under way together
  TeamFacts facts;             // the team's, but with the hosts and GPUs of these two alone
  bool may_put_off = false;    // as in TeamInfo
  std::string_view algorithm;  // the one being tried, for a P2pTransport that has several

  // Both throw SetUpFailed together if either message failed.
  Task swap(const OobMessage& mine, OobMessage& theirs) const;
  // The same for bodies alone, with the lower rank first.
  Gather gather() const;
};

// How a request's ops go onto a stream.
struct P2pLaunch {
  tutti_stream_t stream;
  StreamInfo context;                           // the stream's
  const std::shared_ptr<CompletionEvent>& end;  // is recorded behind them, outside graphs
  bool may_wait;
};

// Moves one algorithm's messages for a team. It runs the ops of one peer and direction in the
// order of their tickets, and those of different ones independently. Different ops come from
// different threads at once.
class P2pTransport {
 public:
  virtual ~P2pTransport() = default;

  // Fails on both ranks or on neither, by throwing SetUpFailed.
  virtual Task connect(const Pair& pair) = 0;

  // Runs an op to its end from the host. `flush` follows each look at all such tasks.
  virtual Task run(const P2pOp& op) = 0;
  virtual void flush() {}
  // For a connected peer, where `run` leaves receives on host memory to end out of order.
  virtual RecvQueue* recv_queue(int /*peer*/) { return nullptr; }
  // A later op is about to go onto a stream, and this one has yet to end in `run`.
  virtual void issue_early(const P2pOp& /*op*/) {}
  // After a failure, for one that has streams of its own: whether they are done with its buffers.
  virtual bool has_released(const P2pOp& /*op*/) { return true; }

  // A request goes onto a stream in four steps, each taken for all of its ops before the next.
  // So no op waits behind another. Until all pairs are connected, `launch` is repeated for those
  // that are, and what it queues then must not wait. What `fetch` queues may wait only if its op
  // `is_alone`: all of the request's ops have begun, and are this transport's.
  // Where `begin` will make the stream wait, the ops before it are fetched first.
  virtual bool waits_to_begin(const P2pOp& /*op*/, tutti_stream_t /*stream*/) { return false; }
  virtual void begin(const P2pOp& /*op*/, tutti_stream_t /*stream*/) {}
  virtual void fetch(const P2pOp& /*op*/, tutti_stream_t /*stream*/, bool /*is_alone*/) {}
  virtual void launch(std::span<const P2pOp* const> /*ops*/, const P2pLaunch& /*launch*/) {}
  virtual void end(const P2pOp& /*op*/, tutti_stream_t /*stream*/) {}

  // Called by the proxy thread, at any time once that peer is connected.
  virtual Urgency progress(int /*peer*/) { return Urgency::nothing; }
  // As a Channel's.
  virtual void release_streams(int /*peer*/) {}
  // All ops have ended, and the team has not failed.
  virtual Task close() { co_return; }
};

// A pair's connection on host memory. A send and a receive may run at once.
class HostP2p {
 public:
  virtual ~HostP2p() = default;
  virtual bool takes_pieces() const { return false; }
  virtual Task send(std::span<const Message> messages) = 0;
  // Whether the next message has begun to come. Not while `receive` runs.
  virtual bool has_message() = 0;
  // Takes the next message, to the place that `matcher` gives for it.
  virtual Task receive(TagMatcher& matcher) = 0;
  // Afterwards the peer gets what was sent even if this process ends.
  virtual Task close() { co_return; }
};

using OpenHostP2p = Task (*)(const Pair&, std::unique_ptr<HostP2p>&);

}  // namespace tutti
