#include "tl/ucx/gpu_direct.h"

#include <bit>

#include "core/progress/own_stream.h"
#include "support/resources.h"
#include "tl/ucx/devices.h"

namespace tutti::ucx {
namespace {

// One half is filled while the other is pulled from.
constexpr size_t kHalfOfSlots = 16 * kMiB;
// Each rank connects to all others.
constexpr int kMaxDirectRanks = 256;
// Shorter blocks gain little over pinned memory, and calls on streams would pay for the vote.
constexpr size_t kDirectFrom = 32 * kKiB;
constexpr size_t kDoublingUpTo = kMiB;
constexpr std::chrono::seconds kTimeToWarmUp{10};

// A rank sends the same to all.
constexpr EnumSet kOneInput = set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_GATHER);
// All that reduce nothing, but for bcast, whose root would send N times as much as in a ring.
constexpr EnumSet kDirect = kOneInput | kOpenEnded | set_of(TUTTI_ALLTOALL, TUTTI_SCATTER);

// The process's slots. They are never freed: peers keep them mapped, and cudaFree would wait for
// other teams' kernels.
struct Slots {
  std::atomic<bool> is_taken = false;  // by one call, which then has the rest and the GPU's worker
  std::shared_ptr<void> memory;
  std::optional<uint64_t> context;  // of both
};
Slots& slots() {
  static auto* const the = new Slots;
  return *the;
}
std::byte* half_of_slots(size_t round) {
  return static_cast<std::byte*>(slots().memory.get()) + round % 2 * kHalfOfSlots;
}

// Null if another call has them.
std::shared_ptr<void> take_slots() {
  if (slots().is_taken.exchange(true)) return nullptr;
  return {&slots(), [](Slots* held) { held->is_taken = false; }};
}

size_t piece_of(const Exchange& exchange) {
  if (contains(kOneInput, exchange.signature.collective)) return kHalfOfSlots;
  return round_down(kHalfOfSlots / exchange.sends.size(), 4 * kKiB);
}

// Each pull costs the driver some microseconds, so short blocks come in log2 N of them.
bool goes_by_doubling(const Exchange& exchange) {
  const size_t ranks = exchange.sends.size();
  return exchange.signature.collective == TUTTI_ALLGATHER && ranks >= 4 &&
         std::has_single_bit(ranks) && exchange.longest() <= kDoublingUpTo &&
         ranks * exchange.longest() <= 2 * kHalfOfSlots;
}

// For what may wait for the GPU. The call's deadline fires all the same, and leaves the thread
// behind, so `work` has to own what it uses.
Task on_own_thread(std::function<OobMessage()> work, OobMessage& outcome) {
  struct Shared {
    OobMessage outcome;
    std::atomic<bool> has_ended = false;
  };
  const auto shared = std::make_shared<Shared>();
  outcome = attempt([&] {
    start_thread([shared, work]() mutable {
      pthread_setname_np(pthread_self(), "tutti-ucx-open");
      shared->outcome = attempt(std::ref(work));
      work = nullptr;
      shared->has_ended = true;
    }).detach();
  });
  if (outcome.failed) co_return;
  co_await until(kOwnWork, [&] { return shared->has_ended.load(); });
  outcome = std::move(shared->outcome);
}

Task follow_off_proxy(Branch& branch) {
  while (!branch.done()) {
    co_await until(branch.awaited(),
                   [&] { return !proxy_thread().is_current() && branch.advance(); });
  }
}

// The proxy thread comes by whenever the caller is slow. It may cancel the task, but runs none of
// it.
Task off_proxy(Task task) {
  Branch branch(std::move(task));
  Task following = with_cleanup(follow_off_proxy(branch), [&] {
    branch.ask_to_cancel();
    return follow_off_proxy(branch);
  });
  co_await following;
  branch.rethrow();
}

}  // namespace

// What the threads of set-up share with the team.
struct GpuDirect::Connection {
  std::optional<TeamPeers> peers;

  OobMessage introduce(const std::vector<std::string>& cards) {
    for (int distance = 1; distance < peers->size(); ++distance) {
      const int peer = peers->ahead(distance);
      peers->endpoints.introduce(peer, {cards[peer]});
      if (!peers->endpoints.lanes_to(peer).one_sided) {
        fail(TUTTI_ERROR_UNSUPPORTED, "UCX has neither cuda_ipc nor RDMA to rank {}", peer);
      }
    }
    return {};
  }

  // UCX maps a peer's memory, makes streams and chooses protocols at first use.
  OobMessage warm_up() {
    const size_t bytes = round_down(kHalfOfSlots / kMaxDirectRanks, kCacheLine);
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (int distance = 1; distance < peers->size(); ++distance) {
      sends.push_back({peers->ahead(distance), {half_of_slots(0), bytes}});
      receives.push_back({peers->behind(distance), {half_of_slots(1) + distance * bytes, bytes}});
    }
    Branch step(peers->step(sends, receives));
    for (const auto limit = Clock::now() + kTimeToWarmUp; !step.done();) {
      if (Clock::now() > limit) step.ask_to_cancel();
      if (!step.advance()) std::this_thread::yield();
    }
    try {
      step.rethrow();
    } catch (const Cancelled&) {
      fail(TUTTI_ERROR_TIMEOUT, "a first transfer did not end");
    }
    return {};
  }
};

// A SubTeam's steps are all on streams.
GpuDirect::GpuDirect(const TeamView& team, TeamPeers& host)
    : team_(team),
      host_(host),
      is_disabled_(team.info.whole != &team.info || team.info.size == 1 ||
                   team.info.size > kMaxDirectRanks) {}

GpuDirect::~GpuDirect() = default;

Task GpuDirect::close() {
  if (!connection_) co_return;
  co_await connection_->peers->endpoints.drain(team_.oob);
}

std::string GpuDirect::statistics() const {
  return calls_ == 0 ? "" : fmt::format("\n  ucx moved {} of these calls from GPU to GPU", calls_);
}

bool GpuDirect::is_put_to_the_vote(const Signature& call) const {
  return !is_disabled_ && contains(kDirect, call.collective) &&
         (contains(kOpenEnded, call.collective) ||
          call.count * kTypeSizes[call.type] >= kDirectFrom);
}

// Between nodes that have only TCP, one vote settles it.
GpuDirect::Vote GpuDirect::best_vote() {
  const TeamFacts& facts = team_.info.facts;
  const int next = host_.ahead(1);
  const bool is_apart = facts.node_of(next) != facts.node_of(host_.rank());
  return !connection_ && is_apart && !host_.endpoints.lanes_to(next).one_sided ? Vote::never
                                                                               : Vote::yes;
}

// With the slots taken. They serve one GPU, and not beyond a cudaDeviceReset.
bool GpuDirect::suits_slots(const Exchange& exchange) const {
  const Gpu& gpu = team_.device.gpu();
  for (const Extent each : {bounds(exchange.sends), bounds(exchange.receives)}) {
    if (each.bytes > 0 && team_.device.runtime().locate(each.data).kind != Place::device)
      return false;
  }
  return connection_ || slots().context.value_or(gpu.context_id()) == gpu.context_id();
}

// Each step doubles the number of ranks that a rank has heard of.
Task GpuDirect::vote(const Signature& call, Vote& outcome) {
  Signature apart = call;
  apart.protocol = 2;  // so that no rank takes a vote for the call's data
  host_.begin_call(apart);
  for (int distance = 1; distance < host_.size(); distance *= 2) {
    Vote theirs{};
    co_await host_.swap(host_.ahead(distance), {reinterpret_cast<std::byte*>(&outcome), 1},
                        host_.behind(distance), {reinterpret_cast<std::byte*>(&theirs), 1});
    outcome = std::min(outcome, theirs);
  }
  is_disabled_ = outcome == Vote::never;
}

Task GpuDirect::decline(const Signature& call) {
  if (!is_put_to_the_vote(call)) co_return;
  Vote outcome = std::min(best_vote(), Vote::not_now);
  co_await vote(call, outcome);
}

// A step of set-up. If it fails on any rank, all stage from now on.
Task GpuDirect::agree_on(const Signature& call, const Step& step, OobMessage& outcome) {
  co_await on_own_thread(step, outcome);
  if (outcome.failed) team_.info.debug("ucx stages device memory: {}", outcome.body);
  Vote all = outcome.failed ? Vote::never : Vote::yes;
  co_await vote(call, all);
}

// Each step keeps the slots taken, in case the call leaves it behind.
Task GpuDirect::open(const Signature& call, const std::shared_ptr<void>& hold) {
  const auto made = std::make_shared<Connection>();
  GpuRuntime& runtime = team_.device.runtime();
  Gpu& gpu = team_.device.gpu();
  WorkerOptions options = worker_options(team_);
  options.gpu = runtime.guest_scope(gpu.ordinal());
  OobMessage card;
  Step step = [hold, made, options, &runtime, ordinal = gpu.ordinal(), context = gpu.context_id(),
               members = Endpoints::Members{host_.rank(), host_.size()}] {
    slots().context = context;
    made->peers.emplace(options, members);
    if (!slots().memory) slots().memory = runtime.allocate_plain(ordinal, 2 * kHalfOfSlots);
    return made->peers->endpoints.card();
  };
  co_await agree_on(call, step, card);
  if (is_disabled_) co_return;

  std::vector<std::string> cards(host_.size(), std::string(Endpoints::kMaxCardBytes, '\0'));
  cards[host_.rank()].replace(0, card.body.size(), card.body);
  Exchange gather{.signature = {.collective = TUTTI_ALLGATHER}};
  for (std::string& each : cards)
    gather.receives.push_back({reinterpret_cast<std::byte*>(each.data()), each.size()});
  gather.sends.assign(host_.size(), gather.receives[host_.rank()]);
  co_await bruck(host_, gather);

  OobMessage outcome;
  step = [hold, made, cards] { return made->introduce(cards); };
  co_await agree_on(call, step, outcome);
  if (is_disabled_) co_return;
  step = [hold, made] { return made->warm_up(); };
  co_await agree_on(call, step, outcome);
  if (is_disabled_) co_return;
  connection_ = made;
  team_.info.debug("ucx moves blocking calls from GPU to GPU");
}

// With one copy for each run of pieces that lie end to end. Peers that get the same share its slot.
void GpuDirect::fill_slots(const Exchange& exchange, size_t round) {
  Gpu& gpu = team_.device.gpu();
  if (goes_by_doubling(exchange)) {
    const Extent mine = exchange.sends[host_.rank()];
    return gpu.copy(gpu.stream(), half_of_slots(0) + host_.rank() * mine.bytes, mine.data,
                    mine.bytes);
  }
  const size_t piece = piece_of(exchange);
  std::vector<std::byte*>& places = in_slots_[round % 2];
  places.resize(host_.size());
  std::byte* next = half_of_slots(round);
  Extent run;
  Extent latest;
  const auto copy_run = [&] {
    if (run.bytes > 0) gpu.copy(gpu.stream(), next - run.bytes, run.data, run.bytes);
  };
  for (int peer = 0; peer < host_.size(); ++peer) {
    const Extent part = exchange.sends[peer].slice(round * piece, piece);
    if (peer == host_.rank() || part.bytes == 0) continue;
    if (std::exchange(latest, part) != part) {
      if (part.data != run.data + run.bytes) {
        copy_run();
        run = {part.data, 0};
      }
      run.bytes += part.bytes;
      next += part.bytes;
    }
    places[peer] = next - part.bytes;
  }
  copy_run();
}

// The driver takes as long to queue a short copy as the GPU to make it. So one that no peer waits
// for is queued while a step's pulls are under way.
Task GpuDirect::copy_behind_pulls(Transfers receives, Extent to, const std::byte* from) {
  if (to.bytes == 0 || to.data == from) co_return;
  co_await until(kOwnWork, [&] { return connection_->peers->endpoints.has_taken(receives); });
  Gpu& gpu = team_.device.gpu();
  gpu.copy(gpu.stream(), to.data, from, to.bytes);
}

// The first round is in the slots already, or on its way. In place, a piece has left the caller's
// buffer before the one that replaces it is pulled.
Task GpuDirect::run_pairwise(const Exchange& exchange) {
  TeamPeers& peers = *connection_->peers;
  auto& [sends, receives, inputs] = peers.lists();
  const size_t piece = piece_of(exchange);
  const size_t rounds = std::max<size_t>(1, divide_up(exchange.longest(), piece));
  for (size_t round = 0; round < rounds; ++round) {
    co_await wait_for_stream(team_.device.gpu());
    if (round + 1 < rounds) fill_slots(exchange, round + 1);
    list_pieces(peers, exchange, round * piece, piece);
    for (Transfer& each : sends) each.extent.data = in_slots_[round % 2][each.peer];
    const Extent own = exchange.receives[peers.rank()].slice(round * piece, piece);
    const Extent mine = exchange.sends[peers.rank()].slice(round * piece, piece);
    Task both = together(peers.step(sends, receives), copy_behind_pulls(receives, own, mine.data));
    co_await both;
  }
}

// The slots lie as the output does. Each step swaps all that a rank holds for as much again. The
// last pulls into the output, while the half that is in the slots is copied there.
Task GpuDirect::run_by_doubling(const Exchange& exchange) {
  TeamPeers& peers = *connection_->peers;
  const size_t block = exchange.longest();
  std::byte* const output = exchange.receives[0].data;
  const auto run_of = [&](int rank, int bit, std::byte* all) {
    return Extent{all + (rank & -bit) * block, bit * block};
  };
  co_await wait_for_stream(team_.device.gpu());
  const int last = peers.size() / 2;
  for (int bit = 1; bit < last; bit *= 2) {
    const int partner = peers.rank() ^ bit;
    co_await peers.swap(partner, run_of(peers.rank(), bit, half_of_slots(0)), partner,
                        run_of(partner, bit, half_of_slots(0)));
  }
  const int partner = peers.rank() ^ last;
  const std::array send = {Transfer{partner, run_of(peers.rank(), last, half_of_slots(0))}};
  const std::array receive = {Transfer{partner, run_of(partner, last, output)}};
  Task both =
      together(peers.step(send, receive),
               copy_behind_pulls(receive, run_of(peers.rank(), last, output), send[0].extent.data));
  co_await both;
}

// The slots are filled during the vote, which a program that makes blocking calls seldom loses.
// Other work of Tutti's on the GPU may be waiting for this call, while UCX may wait for that.
Task GpuDirect::vote_and_run(const Exchange& exchange, const std::shared_ptr<void>& hold,
                             bool& has_run) {
  Gpu& gpu = team_.device.gpu();
  Vote outcome = std::min(best_vote(), hold && suits_slots(exchange) ? Vote::yes : Vote::not_now);
  if (connection_ && outcome == Vote::yes) fill_slots(exchange, 0);
  if (outcome == Vote::yes && !CompletionEvent::gpu_is_quiet(gpu.ordinal()))
    outcome = Vote::not_now;
  co_await vote(exchange.signature, outcome);
  if (outcome == Vote::yes && !connection_) {
    co_await open(exchange.signature, hold);
    if (connection_) fill_slots(exchange, 0);
  }
  has_run = outcome == Vote::yes && connection_;
  if (has_run) {
    connection_->peers->begin_call(exchange.signature);
    Task moving = goes_by_doubling(exchange) ? run_by_doubling(exchange) : run_pairwise(exchange);
    co_await moving;
    ++calls_;
  }
  co_await wait_for_stream(gpu);
}

Task GpuDirect::try_run(const Exchange& exchange, bool& has_run) {
  if (!is_put_to_the_vote(exchange.signature)) co_return;
  const std::shared_ptr<void> hold = take_slots();
  Task whole = off_proxy(draining(team_.device.gpu(), vote_and_run(exchange, hold, has_run)));
  co_await whole;
}

}  // namespace tutti::ucx
