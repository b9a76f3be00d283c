// A 64-bit counter in a window, which one rank raises and the window's owner waits for. Whoever
// reads a value also sees what its writer wrote before.
#pragma once

#include <tutti/device/abort_check.cuh>

namespace tutti::device {

class Signal {
 public:
  TUTTI_DEVICE explicit Signal(uint64_t& word) : word_(word) {}

  // These two are for one thread. They cover the accesses of its block's other threads only across
  // a block barrier.
  TUTTI_DEVICE void post(uint64_t value) const { SystemAtomic(word_).store(value, kRelease); }
  TUTTI_DEVICE uint64_t read() const { return SystemAtomic(word_).load(kAcquire); }

  // These two are for all threads of a block, and are barriers.
  TUTTI_DEVICE void block_post(uint64_t value) const {
    sync_block();
    if (thread_index() == 0) post(value);
  }
  // Waits until `peer` has posted at least `value`. False if the team fails first.
  template <class Host>
  TUTTI_DEVICE bool block_wait(uint64_t value, AbortCheck<Host>& abort, int peer,
                               float grace = 0) const {
    if (thread_index() == 0) abort.wait(peer, [&] { return read() >= value; }, grace);
    return !abort.sync_failed();
  }

 private:
  uint64_t& word_;
};

}  // namespace tutti::device
