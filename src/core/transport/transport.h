// What a transport gives the core: a table of algorithms, and the channels on which they run.
// team_view.h has what it gets in return.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/ops/exchange.h"
#include "core/progress/progress_thread.h"
#include "core/transport/p2p_transport.h"
#include "core/transport/team_view.h"
#include "select/traits.h"

namespace tutti {

struct CopyServer;
struct Epilogue;
struct EvenCall;
struct UnevenCall;
struct InputScale;
struct Norm;
struct Widening;

// One of the two.
struct FusedStep {
  const Norm* norm;
  const Widening* widening;
};

// A buffer of each rank that the others have mapped. Its channel owns it.
struct Registration {
  std::vector<void*> peers;         // by rank; null where there is no link
  tutti_device_team_t on_device{};  // its size is 0 where any two ranks have none
};

// The same for device memory of Tutti's own, which lasts as long as this.
struct PeerMemory {
  virtual ~PeerMemory() = default;
  std::vector<void*> by_rank;
};

// What some algorithms of one team share: windows, segments, connections.
class Channel {
 public:
  virtual ~Channel() = default;
  // Called by the proxy thread, at any time.
  virtual Urgency progress() { return Urgency::nothing; }
  // Called by the watchdog, again and again, once the team has failed while that thread is stuck.
  // Lets the streams that wait for it go on. It calls neither CUDA nor a network.
  virtual void release_streams() {}
  // All calls have ended, and the team has not failed.
  virtual Task close() { co_return; }

  // What set-up has left of its algorithms' reductions; the same on all ranks.
  virtual ReduceSet reductions() const { return kAllReductions; }
  // Further lines for TUTTI_STATS.
  virtual std::string statistics() const { return ""; }

  // Both are collective, with no call under way. `share` throws SetUpFailed, or leaves `shared`
  // null where the channel has no use for registered buffers. `unshare` ignores another channel's.
  virtual Task share(Extent /*buffer*/, Registration*& /*shared*/) { co_return; }
  virtual Task unshare(const Registration* /*shared*/) { co_return; }
  // These two involve no other rank. The first keeps later calls from using this rank's buffer, or
  // throws. The second unmaps what the peers have so ended too, and is true while more is to come.
  virtual void unshare_locally(const Registration* /*shared*/) {}
  virtual bool unmap_ended() { return false; }
};

// One that runs any Exchange on host memory.
class HostChannel : public Channel {
 public:
  virtual Task run(const Exchange& exchange) = 0;
};

// Set-up that would have to wait for the GPU, which is itself waiting. Another time it may succeed.
class PutOff : public SetUpFailed {
  using SetUpFailed::SetUpFailed;
};

// Collective. It fails on all ranks or on none, by throwing SetUpFailed. A channel that it gives
// all the same is only destroyed, at a time when that cannot block.
using OpenChannel = Task (*)(const TeamView&, std::unique_ptr<Channel>&);

struct Launch {
  tutti_stream_t stream;
  uint64_t ticket;   // of the whole team's stream order; 0 in a capture
  uint64_t capture;  // its id, or AbortPolling::kEager
  bool announces;    // the host is going to wait for it
  bool polls_abort;  // an earlier step may fail unseen by kernels, and leave it garbage to send
  Label label;
  StreamInfo context;                           // the stream's
  const std::shared_ptr<CompletionEvent>& end;  // is recorded behind it, outside graphs
  uint64_t bytes = 0;                           // the whole call's, as statistics count them
};

// It has `run`, `enqueue` or both. With both, ranks that use different ones still work together.
struct Algorithm {
  AlgorithmTraits traits;
  OpenChannel open;  // algorithms that name the same function share a channel
  // Runs a call to its end from the host.
  Task (*run)(Channel&, const Exchange&) = nullptr;
  // Takes its place where the caller waits in the call, and so can run what no progress thread may.
  Task (*run_blocking)(Channel&, const Exchange&) = nullptr;
  // Takes its place in a team that runs ahead, for a rooted call on host memory. It waits only for
  // data that this rank needs, and for room in a bounded window. Where a bcast's root has another
  // count it throws Mismatch before anything has moved, and may then be given the call again.
  Task (*run_ahead)(Channel&, const Exchange&) = nullptr;
  // Tries a call on host memory in so many polls, with no task. Unless it has then ended,
  // `run` or `run_ahead` gets the call next, and goes on with it.
  bool (*run_short)(Channel&, const EvenCall&, int polls) = nullptr;
  // The same for counts by rank. One that `takes_less` begins with RunAhead's steps for the
  // lengths.
  bool (*run_uneven)(Channel&, const UnevenCall&, int polls) = nullptr;
  // Queues a call on a stream without waiting. One that fails leaves ones in its outputs. Unless it
  // also has `run`, it then stops the team's later kernels too.
  void (*enqueue)(Channel&, const Exchange&, const Launch&) = nullptr;
  // The same with a local step, in one kernel. False, on all ranks alike, if it has none for this
  // shape and has queued nothing.
  bool (*enqueue_fused)(Channel&, const Exchange&, FusedStep, const Launch&) = nullptr;
  // For one that lists TUTTI_SEND. Involves no other rank.
  std::unique_ptr<P2pTransport> (*make_p2p)(const TeamView&) = nullptr;
  bool to_self = false;  // it takes every rank's messages to itself, whatever the score map says
  ReduceSet reductions = kAllReductions;
  bool reads_device_counts = false;
  bool is_kernel = false;     // it queues kernels alone, and they announce its ticket
  bool mixes_memory = false;  // `run` takes host and device buffers alike
};

struct Transport {
  // As in TransportTraits.
  std::string_view name;
  std::string_view ucc_name;
  std::string_view numbered;
  SupportCheck needs = nullptr;
  std::span<const Algorithm> algorithms;
  bool fails_as_one = false;  // where one of its channels cannot be opened, no other is tried
  bool is_costly = false;     // it starts only for a call that it runs; see route/start_vote.h
  // For an algorithm that is no kernel: the bytes from which a call is worth a write to the host.
  size_t announced_from = 0;
};

// What teams are built on.
struct Platform {
  std::vector<Transport> transports;
  OpenChannel open_host;  // opens a HostChannel
  OpenHostP2p open_host_p2p;
  GpuRuntime* runtime;
  // Loading a kernel waits for those that are running, so a team does it as it takes its GPU. True
  // if they can all be launched early.
  bool (*load_kernels)(Gpu&);
  void (*launch_epilogue)(const TeamView&, tutti_stream_t, const Epilogue&);
  void (*launch_copy_server)(const TeamView&, tutti_stream_t, const CopyServer&);
  // The local steps of fused calls.
  void (*launch_norm)(const TeamView&, tutti_stream_t, const Norm&);
  void (*launch_widening)(const TeamView&, tutti_stream_t, const Widening&);
  void (*launch_scale)(const TeamView&, tutti_stream_t, const InputScale&);
  // Collective, for up to kMaxGpuRanks on one node. Throws SetUpFailed.
  Task (*open_peer_memory)(const TeamView&, size_t bytes, std::unique_ptr<PeerMemory>&);

  std::vector<TransportTraits> traits() const;
};

// Defined beside the transports, which the core does not know by name.
Platform& default_platform();

}  // namespace tutti
