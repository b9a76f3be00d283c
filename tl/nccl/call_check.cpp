#include "tl/nccl/call_check.h"

#include <cstring>

#include "core/progress/own_stream.h"

namespace tutti::nccl {
namespace {

constexpr std::string_view kStep = "a table of NCCL's calls";
constexpr std::span<const Extent> kNoOutputs;
// Each rank reads all of a shared table across PCIe.
constexpr int kMaxSharingRanks = 128;

// Each pair's bytes are added by the sender and taken away by the receiver.
uint64_t balance_of(const Exchange& exchange, int rank) {
  const auto digest = [](uint64_t from, uint64_t to, Extent extent) {
    return mix(mix(0, from << 32 | to), extent.bytes);
  };
  uint64_t balance = 0;
  for (size_t peer = 0; peer < exchange.sends.size(); ++peer) {
    balance +=
        digest(rank, peer, exchange.sends[peer]) - digest(peer, rank, exchange.receives[peer]);
  }
  return balance;
}

}  // namespace

Task CallCheck::open() {
  const size_t bytes = sizeof(RankCheck::State) + table_bytes();
  const OobMessage made = attempt([&] { own_ = team_.device.allocate_scratch(bytes); });
  co_await team_.oob.agree(kStep, made);
  co_await clear(own_.get(), bytes);
  auto* const state = static_cast<RankCheck::State*>(own_.get());
  const RankCheck by_allreduce{.state = state,
                               .rank = team_.info.rank,
                               .size = team_.info.size,
                               .table = reinterpret_cast<uint64_t*>(state + 1)};
  common_ = by_allreduce;
  const bool on_one_host = team_.info.facts.nodes == 1 && team_.oob.hosts() == 1;
  try {
    if (on_one_host && team_.info.size <= kMaxGpuRanks) {
      co_await use_peers_memory();
    }
  } catch (const SetUpFailed&) {
    common_ = by_allreduce;
  }
  if (common_.copy_count == 0 && on_one_host && team_.info.size <= kMaxSharingRanks) {
    co_await use_pinned_memory();
  }
  // The first three are those of Tutti's own kernels.
  const std::span words = std::span(team_.device.status().failed_words).subspan(3);
  std::atomic_ref(*std::ranges::find(words, nullptr)) = &state->failed;
}

// On all ranks.
Task CallCheck::clear(void* on_device, size_t bytes) {
  Gpu& gpu = team_.device.gpu();
  const std::vector<std::byte> zeros(bytes);
  const OobMessage queued =
      attempt([&] { gpu.copy(gpu.stream(), on_device, zeros.data(), bytes); });
  co_await until_idle(gpu);
  co_await team_.oob.agree(kStep, queued);
}

Task CallCheck::use_peers_memory() {
  co_await team_.info.platform.open_peer_memory(team_, table_bytes(), peers_);
  const std::vector<void*>& tables = peers_->by_rank;
  const OobMessage linked{.failed = std::ranges::count(tables, nullptr) > 0};
  co_await team_.oob.agree(kStep, linked);
  co_await clear(tables[team_.info.rank], table_bytes());
  common_.table = static_cast<uint64_t*>(tables[team_.info.rank]);
  for (void* each : tables) common_.copies[common_.copy_count++] = static_cast<uint64_t*>(each);
  co_await try_out();
}

// GPUs may claim peer access and lose what is written, and NCCL may have been told to do without.
Task CallCheck::try_out() {
  Gpu& gpu = team_.device.gpu();
  RankCheck check = common_;
  check.posts = true;
  const OobMessage posted =
      attempt([&] { queue_epilogue(team_, gpu.stream(), kNoOutputs, check); });
  co_await until_idle(gpu);
  co_await team_.oob.agree(kStep, posted);
  // The first round has the second half.
  std::vector<uint64_t> half(half_words());
  OobMessage read = attempt(
      [&] { gpu.copy(gpu.stream(), half.data(), check.table + half_words(), table_bytes() / 2); });
  co_await until_idle(gpu);
  read.failed |= std::ranges::count(half, 0) > 0;
  co_await team_.oob.agree(kStep, read);
  co_await clear(check.table, table_bytes());
}

Task CallCheck::use_pinned_memory() {
  const OobMessage mine = attempt([&] {
    return team_.info.rank == 0 ? OobMessage{.descriptor = create_segment(table_bytes())}
                                : OobMessage{};
  });
  std::vector<OobMessage> all;
  co_await team_.oob.gather(kStep, mine, all);
  const OobMessage pinned = attempt([&] {
    shared_ =
        map_segment((team_.info.rank == 0 ? mine : all[0]).received_descriptor(), table_bytes());
    pin_ = team_.device.gpu().pin(shared_.get(), table_bytes());
  });
  co_await team_.oob.agree(kStep, pinned);
  common_.table = common_.copies[common_.copy_count++] = static_cast<uint64_t*>(pin_.get());
}

RankCheck CallCheck::check_of(const Exchange& exchange, const Launch& launch) const {
  RankCheck check = common_;
  check.look_lasts = launch.polls_abort ? 0 : std::chrono::nanoseconds(kHeadStart / 2).count();
  check.posts = check.compares = true;
  check.collective = exchange.signature.collective;
  check.weight = weight_;
  check.number = launch.label.number;
  check.balances = contains(kOpenEnded, exchange.signature.collective);
  const uint64_t balance = check.balances ? balance_of(exchange, team_.info.rank) : 0;
  std::memcpy(check.record, &exchange.signature, sizeof(Signature));
  std::memcpy(check.record + RankCheck::kSignatureWords, &balance, sizeof balance);
  return check;
}

// Timing takes a kernel of about 2 us, so short calls are sampled. The golden ratio spreads the
// samples evenly over a program's loop of any length. In a rooted call, some ranks wait for nobody.
void CallCheck::choose_weight(const Exchange& exchange, const Launch& launch) {
  constexpr EnumSet kWaitForAll =
      set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_ALLREDUCE, TUTTI_ALLTOALL,
             TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTERV);
  constexpr uint16_t kCallsInASample = 16;
  weight_ = 0;
  if (!contains(kWaitForAll, exchange.signature.collective)) return;
  const bool is_sampled = ++calls_ * kGoldenRatio <= UINT32_MAX / kCallsInASample;
  weight_ = launch.bytes >= 4 * kMiB ? 1 : is_sampled ? kCallsInASample : 0;
}

void CallCheck::ahead(const Exchange& exchange, const Launch& launch) {
  choose_weight(exchange, launch);
  if (weight_ > 0)
    queue_epilogue(team_, launch.stream, kNoOutputs, {.state = common_.state, .starts = true});
  if (common_.copy_count == 0 || !contains(kOpenEnded, exchange.signature.collective)) return;
  queue_epilogue(team_, launch.stream, kNoOutputs, check_of(exchange, launch));
}

void CallCheck::behind(const Handle& nccl, const Exchange& exchange, const Launch& launch) {
  RankCheck check = check_of(exchange, launch);
  if (check.copy_count == 0) {
    check.compares = false;
    queue_epilogue(team_, launch.stream, kNoOutputs, check);
    nccl.check(nccl.library.allreduce(check.table, check.table, half_words(), kUint64, kSum,
                                      nccl.comm, launch.stream),
               "take a call");
    check.posts = false;
    check.compares = true;
  }
  queue_epilogue(team_, launch.stream, exchange, check);
}

}  // namespace tutti::nccl
