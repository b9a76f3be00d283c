#include "tl/cuda/algorithms/copy_engine.h"

#include <bit>

#include "core/ops/mismatch.h"
#include "core/progress/own_stream.h"
#include "core/transport/epilogue.h"

namespace tutti::cuda_tl {
namespace {

// A smaller one would take less time than its copy's launch.
constexpr size_t kLeastChunk = kMiB;

CopyEngine::Bounds bounds_of(const Signature& signature) {
  uint64_t hash = 0;
  for (const uint64_t word : std::bit_cast<SignatureWords>(signature)) hash = mix(hash, word);
  const uint64_t low = hash & UINT32_MAX;
  const uint64_t high = hash >> 32;
  return {low, UINT32_MAX - low, high, UINT32_MAX - high};
}

uint64_t load_word(uint64_t& word) { return std::atomic_ref(word).load(); }

}  // namespace

std::byte* CopyEngine::slot(int rank, size_t round) const {
  return static_cast<std::byte*>(staging_->by_rank[rank]) + round % kCycle * kSlotBytes;
}

Task CopyEngine::share_table() {
  const OobMessage mine = attempt([&] {
    return rank_ == 0 ? OobMessage{.descriptor = create_segment(sizeof(Table))} : OobMessage{};
  });
  std::vector<OobMessage> all;
  co_await team_.oob.gather("shared flags", mine, all);
  const OobMessage pinned = attempt([&] {
    table_ = map_segment((rank_ == 0 ? mine : all[0]).received_descriptor(), sizeof(Table));
    pin_ = team_.device.gpu().pin(table_.get(), sizeof(Table));
  });
  co_await team_.oob.agree("shared flags", pinned);
}

// Each rank marks its staging memory, and fetches all marks as it would data.
Task CopyEngine::probe() {
  constexpr uint64_t kMark = 0x7475747469000000;
  Gpu& gpu = team_.device.gpu();
  std::array<uint64_t, kMaxGpuRanks> marks{kMark + rank_};
  const OobMessage marked =
      attempt([&] { gpu.copy(gpu.stream(), slot(rank_, 0), marks.data(), sizeof kMark); });
  co_await until_idle(gpu);
  co_await team_.oob.agree("the links' probe", marked);
  std::byte* const fetched = slot(rank_, 1);
  OobMessage probed = attempt([&] {
    for (int peer = 0; peer < size_; ++peer)
      gpu.copy(gpu.stream(), fetched + peer * sizeof kMark, slot(peer, 0), sizeof kMark);
    gpu.copy(gpu.stream(), marks.data(), fetched, size_ * sizeof kMark);
  });
  co_await until_idle(gpu);
  for (int peer = 0; peer < size_ && !probed.failed; ++peer) {
    if (marks[peer] == kMark + peer) continue;
    probed = {.body = fmt::format("copies from the GPU of rank {} do not arrive",
                                  team_.oob.name_of(peer)),
              .failed = true};
  }
  co_await team_.oob.agree("the links' probe", probed);
}

Task CopyEngine::open() {
  co_await team_.info.platform.open_peer_memory(team_, kStagingBytes, staging_);
  co_await probe();
  co_await share_table();
  // A stream that is released goes on with garbage, also on a rank that has yet to hear why.
  team_.status.share_alarm({table_, &on_host().alarm});
}

void CopyEngine::begin(const Exchange& exchange, const Launch& launch) const {
  RankFlags& own = on_device(rank_);
  const auto raised = StreamWatch::raise(own.stream_watch, launch.label);
  const auto signature = std::bit_cast<SignatureWords>(exchange.signature);
  const Bounds bounds = bounds_of(exchange.signature);
  const StreamMemOp ops[] = {{StreamMemOp::write, &own.signature[0], signature[0]},
                             {StreamMemOp::write, &own.signature[1], signature[1]},
                             {StreamMemOp::write, &own.signature[2], signature[2]},
                             {StreamMemOp::write, &own.bounds[0], bounds[0]},
                             {StreamMemOp::write, &own.bounds[1], bounds[1]},
                             {StreamMemOp::write, &own.bounds[2], bounds[2]},
                             {StreamMemOp::write, &own.bounds[3], bounds[3]},
                             raised[0],
                             raised[1]};
  team_.device.gpu().signal(launch.stream, ops);
}

// All peers have come to the round before, so none still waits on the flag of the one before that.
void CopyEngine::arrive(tutti_stream_t stream, size_t round) const {
  RankFlags& own = on_device(rank_);
  const StreamMemOp ops[] = {{StreamMemOp::write, &own.arrived[(round + 1) % kCycle], 0},
                             {StreamMemOp::write, &own.arrived[round % kCycle], 1}};
  team_.device.gpu().signal(stream, ops);
}

template <class Word>
void CopyEngine::await_peers(tutti_stream_t stream, Word word, uint64_t least) const {
  std::array<StreamMemOp, kMaxGpuRanks> ops{};
  for (int step = 1; step < size_; ++step)
    ops[step - 1] = {StreamMemOp::wait, word(on_device((rank_ + step) % size_)), least};
  team_.device.gpu().signal(stream, std::span(ops).first(size_ - 1));
}

// A round is staged before the one before it is fetched, which hides its barrier. Its slot is free
// by then: a rank arrives at a round after it has fetched the last but one.
void CopyEngine::enqueue(const Exchange& exchange, const Launch& launch) {
  const bool one_input = exchange.signature.collective != TUTTI_ALLTOALL;
  const size_t room = one_input ? kSlotBytes : round_down(kSlotBytes / size_, 4 * kKiB);
  const size_t rounds = kCycle * std::max<size_t>(1, divide_up(exchange.longest(), kCycle * room));
  const size_t even = round_up(divide_up(exchange.longest(), rounds), 4 * kKiB);
  const size_t chunk = std::min(std::max(even, kLeastChunk), room);
  const auto staged = [&](int from, int to, size_t round) {
    return slot(from, round) + (one_input ? 0 : to * room);
  };
  const auto move = [&](std::byte* to, const std::byte* from, size_t bytes) {
    if (bytes > 0 && to != from) team_.device.gpu().copy(launch.stream, to, from, bytes);
  };
  const auto stage = [&](size_t round) {
    for (int step = 1; step < (one_input ? 2 : size_); ++step) {
      const int peer = (rank_ + step) % size_;
      const Extent part = exchange.sends[peer].slice(round * chunk, chunk);
      move(staged(rank_, peer, round), part.data, part.bytes);
    }
    arrive(launch.stream, round);
  };

  begin(exchange, launch);
  stage(0);
  move(exchange.receives[rank_].data, exchange.sends[rank_].data, exchange.receives[rank_].bytes);
  for (size_t round = 0; round < rounds; ++round) {
    await_peers(launch.stream, [&](RankFlags& flags) { return &flags.arrived[round % kCycle]; }, 1);
    for (size_t side = 0; round == 0 && side < Bounds().size(); ++side) {
      await_peers(
          launch.stream, [&](RankFlags& flags) { return &flags.bounds[side]; },
          bounds_of(exchange.signature)[side]);
    }
    if (round + 1 < rounds) stage(round + 1);
    for (int step = 1; step < size_; ++step) {
      const int peer = (rank_ + step) % size_;
      const Extent part = exchange.receives[peer].slice(round * chunk, chunk);
      move(part.data, staged(peer, rank_, round), part.bytes);
    }
  }
  const StreamMemOp clear = StreamWatch::clear(on_device(rank_).stream_watch);
  team_.device.gpu().signal(launch.stream, {&clear, 1});
  queue_epilogue(team_, launch.stream, exchange, {}, &static_cast<Table*>(pin_.get())->alarm);
}

// Throws where a peer has come with another call.
int CopyEngine::find_late() const {
  RankFlags* const ranks = on_host().ranks;
  const auto is_at = [&](int rank, size_t flag) {
    return load_word(ranks[rank].arrived[flag]) == 1 &&
           load_word(ranks[rank].arrived[(flag + 1) % kCycle]) == 0;
  };
  const auto header = [&](int rank) {
    SignatureWords words{};
    std::ranges::transform(ranks[rank].signature, words.begin(), load_word);
    return Header{std::bit_cast<Signature>(words)};
  };
  for (size_t flag = 0; flag < kCycle; ++flag) {
    if (!is_at(rank_, flag)) continue;
    for (int peer = 0; peer < size_; ++peer) {
      if (load_word(ranks[peer].arrived[flag]) == 0) return peer;
      const Header mine = header(rank_);
      const Header theirs = header(peer);
      // No peer gets to its next call while this rank stays at a cycle's first round of this one.
      if (flag == 0 && mine != theirs && is_at(rank_, 0) &&
          StreamWatch::lasts(ranks[rank_].stream_watch))
        throw Mismatch(rank_, mine, peer, theirs);
    }
  }
  return kOwnWork;
}

// Streams that drain write their flags anew, so this is done again and again. True if it was
// needed.
bool CopyEngine::release() const {
  bool needed = false;
  for (RankFlags& flags : std::span(on_host().ranks, size_)) {
    for (const std::span<uint64_t> words :
         {std::span<uint64_t>(flags.arrived), std::span<uint64_t>(flags.bounds)}) {
      for (uint64_t& word : words) needed |= std::atomic_ref(word).exchange(kReleased) != kReleased;
    }
  }
  return needed;
}

Urgency CopyEngine::progress() {
  if (team_.status.failed()) return release() ? Urgency::spin : Urgency::watch;
  if (!interval_.due()) return Urgency::watch;
  try {
    team_.status.check();
    StreamWatch::Words& words = on_host().ranks[rank_].stream_watch;
    stream_watch_.look(words, team_.status, StreamWatch::lasts(words) ? find_late() : kOwnWork);
  } catch (...) {
    team_.status.fail_by_current();
    return Urgency::spin;
  }
  return Urgency::watch;
}

}  // namespace tutti::cuda_tl
