// The epilogue kernel's body, and what it shares with the other kernels. It also compiles for a
// CPU, where a model of the GPU runs it as one thread.
#pragma once

#include <atomic>
#include <bit>
#include <thread>

#include "core/transport/epilogue.h"
#include "support/portable.h"

namespace tutti {

// Relaxed accesses to a word that the host or a peer also uses.
template <class Word>
TUTTI_ANYWHERE Word load_shared(Word& word) {
#ifdef __CUDA_ARCH__
  return static_cast<volatile Word&>(word);
#else
  return std::atomic_ref(word).load();
#endif
}

TUTTI_ANYWHERE void store_shared(uint64_t& word, uint64_t value) {
#ifdef __CUDA_ARCH__
  static_cast<volatile uint64_t&>(word) = value;
#else
  std::atomic_ref(word).store(value);
#endif
}

// Between two looks at such a word.
TUTTI_ANYWHERE void spin_once() {
#ifndef __CUDA_ARCH__
  std::this_thread::yield();
#endif
}

// For one thread. Makes the team's later kernels store nothing.
TUTTI_ANYWHERE void mark_failed(DeviceStatus& device_status) {
  for (uint64_t*& each : device_status.failed_words) {
    if (uint64_t* const word = load_shared(each)) store_shared(*word, 1);
  }
}

// For one thread; `why` is for DeviceStatus::mismatched. It returns once the host has failed the
// team, so that no stream gets past a failure that the host has not acted on.
TUTTI_ANYWHERE void report_failure(DeviceStatus& device_status, uint64_t why) {
#ifdef __CUDA_ARCH__
  __threadfence_system();
#endif
  store_shared(device_status.mismatched, why);
  while (load_shared(device_status.abort) == 0) spin_once();
  mark_failed(device_status);
}

// One of so many `threads`' part in filling `extent` with ones, which are NaN in every float type.
TUTTI_ANYWHERE void poison(Extent extent, size_t thread, size_t threads) {
  const size_t odd = -reinterpret_cast<uintptr_t>(extent.data) % sizeof(uint64_t);
  const size_t head = odd < extent.bytes ? odd : extent.bytes;
  const size_t tail = head + round_down(extent.bytes - head, sizeof(uint64_t));
  for (size_t at = thread; at < head; at += threads) extent.data[at] = std::byte{0xff};
  for (size_t at = head + thread * sizeof(uint64_t); at < tail; at += threads * sizeof(uint64_t))
    *reinterpret_cast<uint64_t*>(extent.data + at) = UINT64_MAX;
  for (size_t at = tail + thread; at < extent.bytes; at += threads)
    extent.data[at] = std::byte{0xff};
}

// `Block` has `thread`, `threads`, `nanoseconds()` and `any(bool)`, which is a barrier.
template <class Block>
class EpilogueRun {
 public:
  TUTTI_ANYWHERE EpilogueRun(Block block, const Epilogue& call)
      : block_(block), call_(call), check_(call.check) {}

  TUTTI_ANYWHERE void run() {
    if (check_.state) round_ = load_shared(check_.state->rounds) + 1;
    if (check_.copy_count > 0) half_ = round_ % 2 * check_.size * kWords;
    bool failed = block_.any(block_.thread == 0 && has_failed());
    if (check_.posts) post(failed);
    if (check_.compares && !failed) failed = !agrees();
    if (block_.thread == 0 && check_.compares) store_shared(check_.state->rounds, round_);
    if (!failed) return;
    if (block_.thread == 0) mark_failed(*call_.device_status);
    for (int i = 0; i < call_.count; ++i) poison(call_.outputs[i], block_.thread, block_.threads);
  }

 private:
  static constexpr int kWords = RankCheck::kWords;
  static constexpr uint32_t kSpinsBetweenLooks = 4096;

  TUTTI_ANYWHERE bool is_aborted() const { return load_shared(call_.device_status->abort) != 0; }
  TUTTI_ANYWHERE bool has_failed() const {
    if (call_.alarm && load_shared(*call_.alarm) != 0) {
      while (!is_aborted()) spin_once();
    }
    if (!check_.state) return is_aborted();
    const uint64_t failed = load_shared(check_.state->failed);
    const uint64_t clean_at = load_shared(check_.state->clean_at);
    const uint64_t now = block_.nanoseconds();
    if (now - clean_at < check_.look_lasts) return failed != 0;
    if (is_aborted()) return true;
    store_shared(check_.state->clean_at, now);
    return false;
  }
  TUTTI_ANYWHERE uint64_t& word(int index) const { return check_.table[half_ + index]; }
  TUTTI_ANYWHERE uint64_t wide_word(int rank, int index) const {
    return (load_shared(word(rank * kWords + 2 * index)) & UINT32_MAX) |
           load_shared(word(rank * kWords + 2 * index + 1)) << 32;
  }

  // A rank that has failed posts nothing, so that no peer takes what it sent for good.
  TUTTI_ANYWHERE void post(bool failed) const {
    const int own = check_.rank * kWords;
    const auto tagged = [&](int index) { return round_ << 32 | check_.record[index]; };
    for (int i = block_.thread; !failed && i < check_.copy_count * kWords; i += block_.threads)
      store_shared(check_.copies[i / kWords][half_ + own + i % kWords], tagged(i % kWords));
    if (check_.copy_count > 0) return;
    for (int i = block_.thread; i < check_.size * kWords; i += block_.threads)
      store_shared(word(i), !failed && i / kWords == check_.rank ? tagged(i % kWords) : 0);
  }

  // Each word has the round in its upper half, so it needs no fence.
  TUTTI_ANYWHERE bool agrees() const {
    bool differs = false;
    bool aborted = false;
    for (int i = block_.thread; i < check_.size * kWords && !aborted; i += block_.threads) {
      uint64_t value = 0;
      for (uint32_t spins = 1; (value = load_shared(word(i))) >> 32 != (round_ & UINT32_MAX);
           ++spins) {
        spin_once();
        aborted = spins % kSpinsBetweenLooks == 0 && is_aborted();
        if (aborted) break;
      }
      differs |= i % kWords < RankCheck::kSignatureWords &&
                 static_cast<uint32_t>(value) != check_.record[i % kWords];
    }
    if (block_.any(aborted)) return false;
    if (!block_.any(differs) && !check_.balances) return true;
    return !block_.any(block_.thread == 0 && reports_a_mismatch());
  }

  TUTTI_ANYWHERE Signature signature_of(int rank) const {
    return std::bit_cast<Signature>(
        SignatureWords{wide_word(rank, 0), wide_word(rank, 1), wide_word(rank, 2)});
  }

  TUTTI_ANYWHERE bool reports_a_mismatch() const {
    const Signature own = signature_of(check_.rank);
    uint64_t balance = 0;
    for (int peer = 0; peer < check_.size; ++peer) {
      balance += wide_word(peer, 3);
      const Signature theirs = signature_of(peer);
      if (theirs == own) continue;
      call_.device_status->mismatches[peer % kMaxGpuRanks] = {{own}, {theirs}};
      report_failure(*call_.device_status, peer + 1);
      return true;
    }
    if (balance != 0) report_failure(*call_.device_status, DeviceStatus::kUnbalanced);
    return balance != 0;
  }

  Block block_;
  const Epilogue& call_;
  const RankCheck& check_;
  uint64_t round_ = 1;
  size_t half_ = 0;
};

}  // namespace tutti
