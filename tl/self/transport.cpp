// A team of one: every collective is at most a copy. So is any rank's message to itself.
#include <cstring>

#include "core/transport/host_staging_p2p.h"
#include "tl/list.h"

namespace tutti {
namespace {

struct SelfChannel final : Channel {
  explicit SelfChannel(const TeamView& team) : team(team) {}
  const TeamView& team;
};

Task open_self(const TeamView& team, std::unique_ptr<Channel>& channel) {
  channel = std::make_unique<SelfChannel>(team);
  co_return;
}

bool moves(const Exchange& exchange) { return exchange.sends[0] != exchange.receives[0]; }

Task copy_on_host(Channel& /*channel*/, const Exchange& exchange) {
  const Extent from = exchange.sends[0];
  if (moves(exchange)) std::memcpy(exchange.receives[0].data, from.data, from.bytes);
  co_return;
}

void copy_on_gpu(Channel& channel, const Exchange& exchange, const Launch& launch) {
  const Extent from = exchange.sends[0];
  Gpu& gpu = static_cast<SelfChannel&>(channel).team.device.gpu();
  if (moves(exchange)) gpu.copy(launch.stream, exchange.receives[0].data, from.data, from.bytes);
}

// Calls `copy(to, from)` for each send, which has its receive behind it.
template <class Copy>
void each_pair(std::span<const Message> messages, Copy copy) {
  for (size_t i = 0; i < messages.size(); i += 2) {
    if (messages[i].extent.bytes > 0) copy(messages[i + 1].extent.data, messages[i].extent);
  }
}

struct SelfP2p final : HostP2p {
  Task send(std::span<const Message> messages) override {
    each_pair(messages, [](std::byte* to, Extent from) { std::memcpy(to, from.data, from.bytes); });
    co_return;
  }
  bool has_message() override { return false; }
  Task receive(TagMatcher& /*matcher*/) override { co_return; }  // each op counts as sending
};

Task open_self_p2p(const Pair& /*pair*/, std::unique_ptr<HostP2p>& host_p2p) {
  host_p2p = std::make_unique<SelfP2p>();
  co_return;
}

// Each op holds both ends of its messages, so it needs no order among the others.
class GpuCopier final : public P2pTransport {
 public:
  explicit GpuCopier(const TeamView& team) : gpu_(team.device.p2p_gpu()), copied_(gpu_.event()) {}

  Task connect(const Pair& /*pair*/) override { co_return; }
  Task run(const P2pOp& op) override {
    begin(op, gpu_.stream());
    copied_->record(gpu_.stream());
    co_await until(kOwnWork, [&] { return copied_->reached(); });
  }
  void begin(const P2pOp& op, tutti_stream_t stream) override {
    each_pair(op.messages,
              [&](std::byte* to, Extent from) { gpu_.copy(stream, to, from.data, from.bytes); });
  }

 private:
  Gpu& gpu_;
  std::unique_ptr<Event> copied_;
};

std::unique_ptr<P2pTransport> make_gpu_copier(const TeamView& team) {
  return std::make_unique<GpuCopier>(team);
}

std::string one_rank(const TeamFacts& facts) {
  return facts.size == 1 ? "" : "the team has more than one rank";
}

// The others change even a single input.
constexpr ReduceSet kCopies =
    ReduceSet::of([](tutti_type_t /*type*/) { return ~kLogicalOps & ~set_of(TUTTI_SCALED_SUM); });

constexpr Algorithm kSelfAlgorithms[] = {
    {.traits = {.name = "copy", .collectives = kAllRouted, .memories = kHostMemory, .tune = "90"},
     .open = open_self,
     .run = copy_on_host,
     .make_p2p = [](const TeamView& team) { return make_staged_p2p(team, open_self_p2p); },
     .to_self = true,
     .reductions = kCopies},
    {.traits =
         {.name = "gpu_copy", .collectives = kAllRouted, .memories = kDeviceMemory, .tune = "90"},
     .open = open_self,
     .enqueue = copy_on_gpu,
     .make_p2p = make_gpu_copier,
     .to_self = true,
     .reductions = kCopies},
};

}  // namespace

Transport self_transport() {
  return {.name = "self",
          .ucc_name = "self",
          .numbered = "auto",
          .needs = one_rank,
          .algorithms = kSelfAlgorithms};
}

}  // namespace tutti
