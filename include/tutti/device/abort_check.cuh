// Spin loops that the host can end. The host owns the deadline: a kernel never times out by itself.
#pragma once

#include <tutti/device/block.cuh>

namespace tutti::device {

// The simplest Host for an AbortCheck. Both words start at 0.
struct AbortWords {
  uint64_t* abort;   // in pinned memory: the host sets it to end all waits
  uint64_t* failed;  // in device memory, which is quick to read: a thread has seen `abort` set

  TUTTI_DEVICE uint64_t& abort_word() const { return *abort; }
  TUTTI_DEVICE uint64_t& failed_word() const { return *failed; }
  // A waiting thread calls this about once a millisecond, so another Host may report the wait here.
  TUTTI_DEVICE bool keep_waiting(int /*peer*/, float /*seconds*/) const {
    if (SystemAtomic(*abort).load(kRelaxed) == 0) return true;
    GpuAtomic(*failed).store(1, kRelaxed);
    return false;
  }
};

// What one thread knows of the team's failure. Threads may differ, as another block can fail at any
// time, so a block has to vote before it branches around a barrier.
template <class Host>
class AbortCheck {
 public:
  // For all threads. With `asks_host` it also reads the abort word, across PCIe, and is a barrier.
  TUTTI_DEVICE explicit AbortCheck(Host host, bool asks_host = false)
      : host_(host),
        failed_(GpuAtomic(host.failed_word()).load(kRelaxed)),
        aborted_(asks_host && sync_any(thread_index() == 0 &&
                                       SystemAtomic(host.abort_word()).load(kRelaxed) != 0)) {}

  // A thread that finds this true sends nothing more, so that queued kernels drain.
  TUTTI_DEVICE bool failed() const { return (failed_ | aborted_) != 0; }
  // Two block barriers, after which all threads agree on failed(). The second is sync_votes, with
  // kFailed in place of a failed thread's vote.
  TUTTI_DEVICE bool sync_failed() { return agree(sync_any(failed())); }
  TUTTI_DEVICE uint32_t sync_votes(uint32_t mine) {
    const uint32_t all = device::sync_votes(failed() ? kFailed : mine);
    agree((all & kFailed) != 0);
    return all;
  }

  // Makes failed() true, and returns false.
  TUTTI_DEVICE bool give_up() {
    failed_ = 1;
    return false;
  }

  // Spins this thread until `ready()`, which may change `peer`. False if the team fails first. A
  // wait for a peer that may only be passing on a delay takes some `grace` in seconds, so that the
  // rank at fault is named first.
  template <class Ready>
  TUTTI_DEVICE bool wait(const int& peer, Ready ready, float grace = 0) {
    return wait_for([&] { return peer; }, ready, grace);
  }
  // The same, where it takes some work to find the late `peer()`.
  template <class Peer, class Ready>
  TUTTI_DEVICE bool wait_for(Peer peer, Ready ready, float grace = 0) {
    uint64_t since = 0;
    TUTTI_NO_UNROLL
    for (uint32_t spins = 1; !ready(); ++spins) {
      spin_pause();
      if (spins % kFirstPoll != 0) [[likely]]
        continue;
      since = look_up(host_, peer(), spins, since, grace);
      if (since == kGivenUp) return give_up();
    }
    return true;
  }

 private:
  static constexpr uint32_t kFirstPoll = 64;  // spares each wait of a failed call the long spin
  static constexpr uint32_t kSpinsBetweenPolls = 4096;
  static constexpr uint64_t kGivenUp = UINT64_MAX;

  // What a wait seldom does. Gives the time of its first report, which is 0 until then.
  TUTTI_DEVICE_CALL static uint64_t look_up(Host host, int peer, uint32_t spins, uint64_t since,
                                            float grace) {
    if (spins == kFirstPoll && GpuAtomic(host.failed_word()).load(kRelaxed) != 0) return kGivenUp;
    if (spins % kSpinsBetweenPolls != 0) return since;
    if (since == 0) since = nanoseconds();
    const float waited = static_cast<float>(nanoseconds() - since) * 1e-9F;
    return host.keep_waiting(peer, waited - grace) ? since : kGivenUp;
  }

  // Where a kernel goes on after this, the compiler knows both words and keeps no registers for
  // them.
  TUTTI_DEVICE bool agree(bool has_failed) {
    failed_ = has_failed;
    aborted_ = 0;
    return has_failed;
  }

  Host host_;
  // Kept as they were loaded, so that nothing waits for those loads before it has to.
  uint32_t failed_;
  uint32_t aborted_;
};

}  // namespace tutti::device
