#include "tl/cuda/p2p/fifos.h"

#include <atomic>

#include "tl/cuda/p2p/plan.h"
#include "tl/cuda/setup/probe.h"

namespace tutti::cuda_tl {
namespace {

// For all of a rank's FIFOs. On the host it pins as much again of its peers'.
constexpr size_t kDeviceFifoBytes = 20 * kMiB;
constexpr size_t kHostFifoBytes = 14 * kMiB;
constexpr size_t kHostSlotBytes = 60 * kKiB;  // larger ones are no quicker

}  // namespace

Fifos::Fifos(const TeamView& team, const PrimaryContext& context, KernelLauncher& launcher)
    : team_(team),
      context_(context),
      launcher_(launcher),
      ranks_on_node_(static_cast<int>(team.info.facts.ranks_on_node_of(team.info.rank).size())),
      plans_(team.info.size) {}

Fifos::~Fifos() {
  const auto scope = context_.enter();
  mappings_.clear();
  own_.reset();
}

// The same on all ranks of a node.
size_t Fifos::fifo_bytes(bool on_host) const {
  const int fifos = std::min(ranks_on_node_ - 1, kMaxFifos);
  const size_t share =
      round_down((on_host ? kHostFifoBytes : kDeviceFifoBytes) / fifos, alignof(P2pFifo));
  return on_host ? std::min(share, sizeof(P2pFifo) + stripes_for({}) * kP2pSlots * kHostSlotBytes)
                 : share;
}

uint8_t Fifos::fifo_for(int peer) {
  const auto fifo = std::ranges::find(peers_, peer) - peers_.begin();
  if (fifo == kMaxFifos)
    fail(TUTTI_ERROR_UNSUPPORTED, "its kernel already serves {} other ranks", kMaxFifos);
  if (fifo == std::ssize(peers_)) peers_.push_back(peer);
  std::atomic_ref(team_.device.status().fifo_peers[fifo]) = peer;
  return static_cast<uint8_t>(fifo);
}

void Fifos::clear(void* data, size_t bytes) {
  if (!cleared_) cleared_ = gpu().event();
  check(cudaMemsetAsync(data, 0, bytes, gpu().stream()), "clear the buffers for send/recv");
  cleared_->record(gpu().stream());
}

P2pFifo* Fifos::pin(const Descriptor& segment) {
  Mapping pages = map_segment(segment, fifo_bytes(true));
  HostRegistration pin = gpu().pin(pages.get(), fifo_bytes(true));
  on_host_.push_back({std::move(pages), std::move(pin)});
  return static_cast<P2pFifo*>(on_host_.back().pin.get());
}

// By descriptor alone: a receiver frees slots in the FIFO of a sender that may have left.
OobMessage Fifos::offer(const Pair& pair, bool on_host) {
  const std::scoped_lock lock(mutex_);
  const auto scope = context_.enter();
  KernelOp& plan = plans_[pair.peer];
  plan = {.peer = pair.peer, .fifo = fifo_for(pair.peer)};
  // The two know nothing of the other ranks' GPUs.
  const GpuLayout& gpus = *pair.facts.gpus;
  const int blocks = launcher_.load(gpus, gpus.max_on_one_gpu > 1 ? ranks_on_node_ : 1).blocks;
  if (!state_) {
    std::shared_ptr<void> made = team_.device.allocate_scratch(sizeof(P2pState));
    clear(made.get(), sizeof(P2pState));
    state_ = std::move(made);
    std::atomic_ref(team_.device.status().failed_words[1]) = &state()->failed;
  }
  // A send and a receive on two streams then take what one collective does.
  Terms terms{.stripes =
                  std::clamp(blocks / 2, 1, stripes_for(on_host ? Link{} : gpus.link(0, 1)))};
  Descriptor descriptor;
  if (on_host) {
    descriptor = create_segment(fifo_bytes(true));
    plan.own = pin(descriptor);
  } else {
    if (!own_) {
      DeviceMemory made =
          allocate_shareable(Sharing::descriptor, context_.device(), kDeviceFifoBytes);
      clear(made.get(), kDeviceFifoBytes);
      own_ = std::move(made);
    }
    std::byte* const fifo = static_cast<std::byte*>(own_.get()) + plan.fifo * fifo_bytes(false);
    plan.own = reinterpret_cast<P2pFifo*>(fifo);
    terms.handle = offer_range(context_.device(), fifo, fifo_bytes(false), descriptor);
  }
  OobMessage offered = OobMessage::of(terms);
  offered.descriptor = std::move(descriptor);
  return offered;
}

void Fifos::accept(int peer, bool on_host, const OobMessage& mine, const OobMessage& theirs) {
  const std::scoped_lock lock(mutex_);
  const auto scope = context_.enter();
  const auto terms = theirs.as<Terms>();
  KernelOp& plan = plans_[peer];
  if (on_host) {
    plan.theirs = pin(theirs.received_descriptor());
  } else {
    mappings_.push_back(
        map_offer(terms.handle, theirs.received_descriptor(), context_.device(), false));
    plan.theirs = static_cast<P2pFifo*>(mappings_.back().get());
  }
  plan.stripes = std::min(terms.stripes, mine.as<Terms>().stripes);
  plan.slot_tiles = slot_tiles_for(fifo_bytes(on_host), plan.stripes);
}

Task Fifos::probe_link(const Pair& pair) {
  const int ranks[] = {std::min(team_.info.rank, pair.peer), std::max(team_.info.rank, pair.peer)};
  ProbeArgs links{.rank = team_.info.rank < pair.peer ? 0 : 1};
  links.probes[links.rank] = &plans_[pair.peer].own->probes;
  links.probes[1 - links.rank] = &plans_[pair.peer].theirs->probes;
  std::unique_ptr<Event> probed;
  OobMessage theirs;
  for (const ProbeStep step : kProbeSteps) {
    const OobMessage outcome = attempt([&] {
      const auto scope = context_.enter();
      probe(step, gpu(), links, ranks);
      if (!probed) probed = gpu().event();
      probed->record(gpu().stream());
    });
    co_await until(kOwnWork, [&] { return outcome.failed || probed->reached(); });
    co_await pair.swap(outcome, theirs);
  }
}

Task Fifos::connect(const Pair& pair, bool on_host) {
  const OobMessage mine = attempt([&] { return offer(pair, on_host); });
  co_await until(kOwnWork, [&] { return mine.failed || cleared_->reached(); });
  OobMessage theirs;
  co_await pair.swap(mine, theirs);
  const OobMessage mapped = attempt([&] { accept(pair.peer, on_host, mine, theirs); });
  co_await pair.swap(mapped, theirs);
  if (!on_host) {
    co_await probe_link(pair);
  }
}

}  // namespace tutti::cuda_tl
