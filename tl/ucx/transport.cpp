// Any number of nodes through UCX. Device memory goes by way of the host, or of gpu_direct.h.
#include "core/ops/mismatch.h"
#include "core/transport/host_staging.h"
#include "core/transport/host_staging_p2p.h"
#include "tl/list.h"
#include "tl/ucx/algorithms.h"
#include "tl/ucx/channel.h"
#include "tl/ucx/devices.h"
#include "tl/ucx/gpu_direct.h"

namespace tutti {
namespace ucx {
namespace {

template <Method kMethod>
Task run_method(Channel& channel, const Exchange& exchange) {
  return static_cast<UcxChannel&>(channel).run_by(kMethod, exchange);
}

template <Method kMethod>
Task run_method_ahead(Channel& channel, const Exchange& exchange) {
  return static_cast<UcxChannel&>(channel).run_ahead_by(kMethod, exchange);
}

bool run_short(Channel& channel, const EvenCall& call, int polls) {
  return static_cast<UcxChannel&>(channel).run_short(call, polls);
}

Task open_staged(const TeamView& team, std::unique_ptr<Channel>& channel) {
  return open_staging_for_network(open_channel, team, channel);
}

template <Method kMethod>
Task run_on_device(Channel& channel, const Exchange& exchange) {
  bool has_run = false;
  co_await static_cast<UcxChannel&>(staged_over(channel)).gpu_direct().try_run(exchange, has_run);
  if (has_run) co_return;
  co_await run_staged<run_method<kMethod>>(channel, exchange);
}

// The peers may be making the call as a blocking one.
template <Method kMethod>
Task stage_round(Channel& channel, const Exchange& exchange) {
  if (!exchange.continues) {
    co_await static_cast<UcxChannel&>(channel).gpu_direct().decline(exchange.signature);
  }
  co_await run_method<kMethod>(channel, exchange);
}

std::unique_ptr<P2pTransport> make_staged_ucx_p2p(const TeamView& team) {
  return make_staged_p2p(team, open_host_p2p);
}

constexpr EnumSet kAllgathers = set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV);

struct HostAndDevice {
  Algorithm on_host;
  Algorithm on_device;  // the same by way of pinned memory, unless the call goes from GPU to GPU
};

template <Method kMethod, bool kRunsAhead = false>
constexpr HostAndDevice both_memories(AlgorithmTraits traits) {
  traits.memories = kHostMemory;
  Algorithm on_host{.traits = traits, .open = open_channel, .run = run_method<kMethod>};
  if constexpr (kRunsAhead) on_host.run_ahead = run_method_ahead<kMethod>;
  if (kMethod == pairwise) on_host.run_short = run_short;
  if (contains(traits.collectives, TUTTI_SEND)) on_host.make_p2p = make_staged_ucx_p2p;
  traits.memories = kDeviceMemory;
  traits.needs = has_gpus;
  return {on_host,
          {.traits = traits,
           .open = open_staged,
           .run = run_staged<stage_round<kMethod>>,
           .run_blocking = run_on_device<kMethod>,
           .enqueue = enqueue_staged<stage_round<kMethod>>,
           .make_p2p = on_host.make_p2p,
           .mixes_memory = true}};
}

// docs/reference/ucx.md gives the reasons for the defaults. All are below those of the other
// transports.
constexpr HostAndDevice kTwins[] = {
    both_memories<pairwise, true>({.name = "pairwise", .collectives = kAllRouted, .tune = "20"}),
    both_memories<knomial, true>(
        {.name = "knomial",
         .collectives = set_of(TUTTI_BCAST, TUTTI_GATHER, TUTTI_REDUCE, TUTTI_SCATTER),
         .tune = "[5-inf]:0-64k:30",
         .reproducible = false}),
    both_memories<recursive_doubling>({.name = "recursive_doubling",
                                       .collectives = set_of(TUTTI_ALLREDUCE),
                                       .tune = "[4-inf]:0-16k:30",
                                       .reproducible = false}),
    both_memories<recursive_halving>(
        {.name = "recursive_halving",
         .aliases = "sra_knomial",
         .collectives = kReductions,
         .tune = "allreduce,reduce_scatterv:[4-inf]:0-4m:28#reduce_scatter:[4-inf]:0-64k:28#"
                 "reduce:[4-inf]:64k-4m:28",
         .reproducible = false}),
    both_memories<bruck>(
        {.name = "bruck",
         .collectives = kAllgathers | set_of(TUTTI_ALLTOALL, TUTTI_BARRIER),
         .tune = "allgather,allgatherv,barrier:[4-inf]:0-1m:30#alltoall:[8-inf]:0-32k:30"}),
    both_memories<ring>({.name = "ring",
                         .collectives = kAllgathers | kReductions,
                         .tune = "[4-inf]:64k-inf:26#allgather,allgatherv:[2-3]:128k-inf:26",
                         .reproducible = false}),
    both_memories<scatter_allgather>({.name = "scatter_allgather",
                                      .aliases = "sag_knomial",
                                      .collectives = set_of(TUTTI_BCAST),
                                      .tune = "[4-inf]:64k-inf:26"}),
    both_memories<split>({.name = "split",
                          .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE),
                          .tune = "[3-inf]:64k-inf:24#allreduce:[2]:256k-inf:24"}),
};

constexpr auto kUcxAlgorithms = [] {
  std::array<Algorithm, 2 * std::size(kTwins)> all{};
  for (size_t i = 0; i < std::size(kTwins); ++i) {
    all[i] = kTwins[i].on_host;
    all[std::size(kTwins) + i] = kTwins[i].on_device;
  }
  return all;
}();

}  // namespace

UcxChannel::UcxChannel(const TeamView& team)
    : team_(team),
      peers_(worker_options(team), {team.info.rank, team.info.size, &team}),
      gpu_direct_(std::make_unique<GpuDirect>(team, peers_)) {}

UcxChannel::~UcxChannel() = default;

bool UcxChannel::run_short(const EvenCall& call, int polls) {
  if (call.longest > Worker::kSegmentBytes || contains(kRooted, call.key.collective)) return false;
  list_whole_call(peers_, call);
  const Peers::Lists& lists = peers_.lists();
  if (!peers_.try_call(call.signature, lists.sends, lists.receives, polls)) return false;
  finish_whole_call(peers_, call);
  return true;
}

Task UcxChannel::run_ahead_by(Method method, const Exchange& exchange) {
  const Signature& call = exchange.signature;
  if (!exchange.continues) peers_.begin_call(call);
  if (call.collective == TUTTI_BCAST && call.root != peers_.rank()) {
    const int parent = method == knomial ? knomial_parent(peers_, call.root) : call.root;
    Header sent;
    co_await peers_.endpoints.peek(parent, sent);
    if (sent.signature != call) {
      peers_.endpoints.take_back_call();
      throw Mismatch(peers_.rank(), {call}, parent, sent);
    }
  }
  co_await run_bounded(method, peers_, exchange);
}

// Of two ranks that have sent each other what neither took, the later to drain finds that.
Task UcxChannel::close() {
  co_await peers_.endpoints.drain(team_.oob);
  if (team_.info.runs_ahead) peers_.endpoints.check_all_is_taken();
  co_await gpu_direct_->close();
}

std::string UcxChannel::statistics() const { return gpu_direct_->statistics(); }

// A peer's first frames may come before this rank has all the addresses; they wait in the
// endpoints.
Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel) {
  std::unique_ptr<UcxChannel> opened;
  const std::function<OobMessage()> start = [&] {
    opened = std::make_unique<UcxChannel>(team);
    return opened->peers().endpoints.card();
  };
  OobMessage mine;
  co_await attempt_start(team, kSomePeer, start, mine);
  std::vector<OobMessage> all;
  co_await team.oob.gather("UCX", mine, all);
  for (int peer = 0; peer < team.info.size; ++peer)
    opened->peers().endpoints.introduce(peer, all[peer]);
  channel = std::move(opened);
}

}  // namespace ucx

Transport ucx_transport() {
  return {.name = "ucx", .ucc_name = "ucp", .algorithms = ucx::kUcxAlgorithms};
}

}  // namespace tutti
