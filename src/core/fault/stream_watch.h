// Gives a deadline to work on a stream that tells the host nothing, as NCCL's kernels. The stream
// raises a word in pinned memory before it and clears it behind it, so this also works in a graph.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/fault/status.h"
#include "memory/gpu.h"
#include "support/vocabulary.h"

namespace tutti {

class StreamWatch {
 public:
  struct Words {
    uint64_t raised;  // the timeout's bits, and a sign once the host has seen them
    uint64_t call;    // its number, or 1 + its tag, times 256, plus its collective
  };

  // For a stream, with the words at the GPU's address for them.
  static std::array<StreamMemOp, 2> raise(Words& words, const Label& label) {
    const uint64_t collective = std::ranges::find(kCallNames, label.what) - kCallNames.begin();
    const uint64_t number = label.tag >= 0 ? label.tag + uint64_t{1} : label.number;
    return {{{StreamMemOp::write, &words.call, number * 256 + collective},
             {StreamMemOp::write, &words.raised, std::bit_cast<uint64_t>(label.timeout)}}};
  }
  static StreamMemOp clear(Words& words) { return {StreamMemOp::write, &words.raised, 0}; }

  // For the host, in place of that. It leaves a word that was raised since the last look.
  static void dismiss(Words& words) {
    const std::atomic_ref raised(words.raised);
    if (uint64_t word = raised.load(); word >= kSeen) raised.compare_exchange_strong(word, 0);
  }

  // The stream has not moved on since a look.
  static bool lasts(Words& words) { return std::atomic_ref(words.raised).load() >= kSeen; }

  // Now and then. Throws if the wait for `peer` is to be given up.
  void look(Words& words, Status& status, int peer) {
    const std::atomic_ref raised(words.raised);
    uint64_t word = raised.load();
    if (word == 0) return;
    if (word < kSeen) {
      raised.compare_exchange_strong(word, word | kSeen);
      since_ = Clock::now();
      return;
    }
    const uint64_t call = std::atomic_ref(words.call).load();
    Label label{name_in(kCallNames, call % 256), call / 256, std::bit_cast<double>(word - kSeen)};
    if (contains(kMessages, call % 256))
      label.tag = static_cast<int32_t>(std::exchange(label.number, 0) - 1);
    status.check_wait(label, peer, Seconds(Clock::now() - since_).count());
  }

 private:
  static constexpr uint64_t kSeen = uint64_t{1} << 63;

  Clock::time_point since_;
};

}  // namespace tutti
