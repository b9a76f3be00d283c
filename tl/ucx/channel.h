// Host memory over UCX. Both set-ups fail on all their ranks or on none.
#pragma once

#include "core/transport/transport.h"
#include "tl/ucx/algorithms.h"
#include "tl/ucx/endpoints.h"

namespace tutti::ucx {

// A team's endpoints, as an algorithm sees them.
class TeamPeers final : public Peers {
 public:
  TeamPeers(const WorkerOptions& options, Endpoints::Members members)
      : Peers(members.rank, members.size), endpoints(options, members) {}

  void begin_call(const Signature& signature) {
    signature_ = signature;
    endpoints.begin_call(signature);
  }
  bool try_call(const Signature& signature, Transfers sends, Transfers receives, int polls) {
    signature_ = signature;
    return endpoints.try_call(signature, sends, receives, polls);
  }
  Task step(Transfers sends, Transfers receives) override {
    return endpoints.step(signature_, sends, receives);
  }

  Endpoints endpoints;

 private:
  Signature signature_;
};

class GpuDirect;

class UcxChannel final : public HostChannel {
 public:
  explicit UcxChannel(const TeamView& team);
  ~UcxChannel() override;

  TeamPeers& peers() { return peers_; }
  // For the channel behind a stage.
  GpuDirect& gpu_direct() { return *gpu_direct_; }

  Task run_by(Method method, const Exchange& exchange) {
    if (!exchange.continues && !peers_.endpoints.has_begun()) peers_.begin_call(exchange.signature);
    return solve(method, peers_, exchange);
  }
  Task run(const Exchange& exchange) override { return run_by(pairwise, exchange); }
  // As an Algorithm's, by `pairwise`.
  bool run_short(const EvenCall& call, int polls);
  // As an Algorithm's, by `pairwise` or `knomial`.
  Task run_ahead_by(Method method, const Exchange& exchange);
  Task close() override;
  std::string statistics() const override;

 private:
  const TeamView& team_;
  TeamPeers peers_;
  std::unique_ptr<GpuDirect> gpu_direct_;
};

Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel);  // a UcxChannel
Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p);

}  // namespace tutti::ucx
