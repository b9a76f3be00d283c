// The epilogue kernel's body, and how any kernel reports to the host through DeviceStatus. It also
// compiles for a CPU, where the tests run it.
#pragma once

#include <bit>
#include <tutti/device.cuh>

#include "core/transport/epilogue.h"

namespace tutti {

// Relaxed accesses to a word that the host or a peer also uses.
TUTTI_DEVICE uint64_t load_shared(uint64_t& word) {
  return device::SystemAtomic(word).load(device::kRelaxed);
}
TUTTI_DEVICE void store_shared(uint64_t& word, uint64_t value) {
  device::SystemAtomic(word).store(value, device::kRelaxed);
}

// These six are for one thread.
TUTTI_DEVICE bool is_aborted(DeviceStatus& status) { return load_shared(status.abort) != 0; }

// Makes the team's later kernels store nothing.
TUTTI_DEVICE void mark_failed(DeviceStatus& status) {
  for (size_t index = 0; index < std::size(status.failed_words); ++index) {
    const uint64_t address = load_shared(reinterpret_cast<uint64_t*>(status.failed_words)[index]);
    if (address != 0) store_shared(*std::bit_cast<uint64_t*>(address), 1);
  }
}

// The last step of a kernel that has given up.
TUTTI_DEVICE void hold_stream(DeviceStatus& status) {
  while (load_shared(status.held) != 0) device::spin_pause();
}

// `why` is for DeviceStatus::mismatched. It returns once the host has failed the team, so that no
// stream gets past a failure that the host has not acted on. The host has then read the report.
TUTTI_DEVICE void report_failure(DeviceStatus& status, uint64_t why) {
  device::Signal(status.mismatched).post(why);
  while (device::Signal(status.abort).read() == 0) device::spin_pause();
  mark_failed(status);
}

TUTTI_DEVICE void report_stall(DeviceStatus& status, int peer, uint64_t number, int collective,
                               DeviceStatus::Stall stall) {
  store_shared(status.stalled_call, number * 256 + collective);
  store_shared(status.stalls[peer], std::bit_cast<uint64_t>(stall));
}

// A wait for `peer` to arrive, which has just ended. Messages of several peers may end together, so
// each has slots of its own.
TUTTI_DEVICE void report_arrival(DeviceStatus& status, int peer, uint64_t number, int collective,
                                 uint64_t ended, uint64_t nanoseconds, uint16_t weight = 1) {
  using Wait = DeviceStatus::Wait;
  const uint64_t apart = collective >= TUTTI_SEND ? 127 * (2 * peer + collective) : 0;
  Wait& slot = status.waits[(ended / Wait::kSlotNanoseconds + apart) % Wait::kSlots];
  store_shared(slot.ended, ended);
  store_shared(slot.call, number * 256 + collective);
  store_shared(slot.detail,
               std::bit_cast<uint64_t>(Wait::Detail{static_cast<float>(nanoseconds) * 1e-9F,
                                                    static_cast<uint16_t>(peer), weight}));
  store_shared(status.has_waits, 1);
}

// For all threads of a block. Fills `extent` with ones, which are NaN in every float type.
TUTTI_DEVICE void block_poison(Extent extent) {
  const size_t thread = device::thread_index();
  const size_t threads = device::block_threads();
  const size_t odd = -reinterpret_cast<uintptr_t>(extent.data) % sizeof(uint64_t);
  const size_t head = odd < extent.bytes ? odd : extent.bytes;
  const size_t tail = head + round_down(extent.bytes - head, sizeof(uint64_t));
  for (size_t at = thread; at < head; at += threads) extent.data[at] = std::byte{0xff};
  for (size_t at = head + thread * sizeof(uint64_t); at < tail; at += threads * sizeof(uint64_t))
    *reinterpret_cast<uint64_t*>(extent.data + at) = UINT64_MAX;
  for (size_t at = tail + thread; at < extent.bytes; at += threads)
    extent.data[at] = std::byte{0xff};
}

// One thread's part.
class EpilogueRun {
 public:
  TUTTI_DEVICE explicit EpilogueRun(const Epilogue& call) : call_(call), check_(call.check) {}

  TUTTI_DEVICE void run() {
    if (check_.starts) {
      if (thread_ == 0) store_shared(check_.state->started_at, device::nanoseconds());
      return;
    }
    if (check_.state) round_ = load_shared(check_.state->rounds) + 1;
    if (check_.copy_count > 0) half_ = round_ % 2 * check_.size * kWords;
    bool failed = device::sync_any(thread_ == 0 && has_failed());
    if (check_.posts) post(failed);
    if (check_.compares && !failed) failed = !agrees();
    if (check_.compares && !failed && check_.weight > 0) account_wait();
    if (thread_ == 0 && check_.compares) store_shared(check_.state->rounds, round_);
    if (!failed) return;
    if (thread_ == 0) mark_failed(*call_.device_status);
    for (int i = 0; i < call_.count; ++i) block_poison(call_.outputs[i]);
    if (thread_ == 0) hold_stream(*call_.device_status);
  }

 private:
  static constexpr int kWords = RankCheck::kWords;
  static constexpr uint64_t kTickNanoseconds = 128;
  static constexpr uint32_t kSpinsBetweenLooks = 4096;

  TUTTI_DEVICE bool has_failed() const {
    if (call_.alarm && load_shared(*call_.alarm) != 0) {
      while (!is_aborted(*call_.device_status)) device::spin_pause();
    }
    if (!check_.state) return is_aborted(*call_.device_status);
    const uint64_t failed = load_shared(check_.state->failed);
    const uint64_t clean_at = load_shared(check_.state->clean_at);
    const uint64_t now = device::nanoseconds();
    if (now - clean_at < check_.look_lasts) return failed != 0;
    if (is_aborted(*call_.device_status)) return true;
    store_shared(check_.state->clean_at, now);
    return false;
  }
  TUTTI_DEVICE uint64_t& word(int index) const { return check_.table[half_ + index]; }
  TUTTI_DEVICE uint64_t wide_word(int rank, int index) const {
    return (load_shared(word(rank * kWords + 2 * index)) & UINT32_MAX) |
           load_shared(word(rank * kWords + 2 * index + 1)) << 32;
  }

  TUTTI_DEVICE uint32_t ticks_since_start() const {
    const uint64_t ticks =
        (device::nanoseconds() - load_shared(check_.state->started_at)) / kTickNanoseconds;
    return ticks < UINT32_MAX ? static_cast<uint32_t>(ticks) + 1 : UINT32_MAX;
  }

  // All ranks end the call together. So the one that has spent the least time in it came last, and
  // that time is what the data took. A rank that has not timed the call shows 0.
  TUTTI_DEVICE void account_wait() const {
    constexpr int kRankBits = 10;
    static_assert(TUTTI_MOST_RANKS <= 1 << kRankBits);
    const auto ticks_of = [&](int rank) {
      return load_shared(word(rank * kWords + RankCheck::kTicksWord)) & UINT32_MAX;
    };
    const uint64_t own = ticks_of(check_.rank);
    uint64_t mine = own << kRankBits | check_.rank;
    for (int rank = thread_; rank < check_.size; rank += threads_) {
      const uint64_t theirs = ticks_of(rank) << kRankBits | rank;
      mine = theirs < mine ? theirs : mine;
    }
    const auto waited = [&] { return (own - (mine >> kRankBits)) * kTickNanoseconds; };
    if (!device::sync_any(waited() >= DeviceStatus::Wait::kShortest)) return;
    // The least of the threads' values, a bit at a time.
    uint64_t least = 0;
    for (int bit = 31 + kRankBits; bit >= 0; --bit) {
      if (!device::sync_any(mine >> bit == least >> bit)) least |= uint64_t{1} << bit;
    }
    mine = least;
    if (thread_ != 0 || least >> kRankBits == 0) return;
    report_arrival(*call_.device_status, static_cast<int>(least % (1 << kRankBits)),
                   check_.number != 0 ? check_.number : DeviceStatus::kReplayed + round_,
                   check_.collective, load_shared(check_.state->started_at) + waited(), waited(),
                   check_.weight);
  }

  // A rank that has failed posts nothing, so that no peer takes what it sent for good.
  TUTTI_DEVICE void post(bool failed) const {
    const int own = check_.rank * kWords;
    const uint32_t ticks = check_.weight > 0 ? ticks_since_start() : 0;
    const auto tagged = [&](int index) {
      return round_ << 32 | (index == RankCheck::kTicksWord ? ticks : check_.record[index]);
    };
    for (int i = thread_; !failed && i < check_.copy_count * kWords; i += threads_)
      store_shared(check_.copies[i / kWords][half_ + own + i % kWords], tagged(i % kWords));
    if (check_.copy_count > 0) return;
    for (int i = thread_; i < check_.size * kWords; i += threads_)
      store_shared(word(i), !failed && i / kWords == check_.rank ? tagged(i % kWords) : 0);
  }

  // Each word has the round in its upper half, so it needs no fence.
  TUTTI_DEVICE bool agrees() const {
    bool differs = false;
    bool aborted = false;
    for (int i = thread_; i < check_.size * kWords && !aborted; i += threads_) {
      uint64_t value = 0;
      for (uint32_t spins = 1; (value = load_shared(word(i))) >> 32 != (round_ & UINT32_MAX);
           ++spins) {
        device::spin_pause();
        aborted = spins % kSpinsBetweenLooks == 0 && is_aborted(*call_.device_status);
        if (aborted) break;
      }
      differs |= i % kWords < RankCheck::kSignatureWords &&
                 static_cast<uint32_t>(value) != check_.record[i % kWords];
    }
    if (device::sync_any(aborted)) return false;
    if (!device::sync_any(differs) && !check_.balances) return true;
    return !device::sync_any(thread_ == 0 && reports_a_mismatch());
  }

  TUTTI_DEVICE Signature signature_of(int rank) const {
    return std::bit_cast<Signature>(
        SignatureWords{wide_word(rank, 0), wide_word(rank, 1), wide_word(rank, 2)});
  }

  TUTTI_DEVICE bool reports_a_mismatch() const {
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

  int thread_ = static_cast<int>(device::thread_index());
  int threads_ = static_cast<int>(device::block_threads());
  const Epilogue& call_;
  const RankCheck& check_;
  uint64_t round_ = 1;
  size_t half_ = 0;
};

}  // namespace tutti
