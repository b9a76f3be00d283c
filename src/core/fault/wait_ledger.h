// Accounts how long a rank has waited for each other one to arrive, in a team and in the whole job.
// Each wait is timed by the waiter's own clock. Works on any thread, and allocates only to open and
// to report.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "core/fault/complaints.h"
#include "core/fault/device_status.h"
#include "core/fault/flight_recorder.h"
#include "core/fault/status.h"
#include "support/lock.h"

namespace tutti {

// What one rank of the job has waited, in all of its teams.
class JobLedger {
 public:
  // For the watchdog thread: whom this rank has to complain to, if anyone.
  std::optional<std::pair<JobRankId, Complaint>> review(Clock::time_point now);
  // As Complaints::hear, but it gives a figure only once.
  std::optional<double> hear(Complaint complaint, Clock::time_point now);
  JobRankWaits waits();

 private:
  friend class WaitLedger;

  struct Peer {
    Waited waited;
    int teams = 0;
    // Since the last review.
    uint64_t recent = 0;
    uint64_t evidence = 0;
  };
  // The latest stretch of time in which the rank was waiting for anyone.
  struct Stretch {
    uint64_t from = 0;
    uint64_t to = 0;

    // Gives the nanoseconds that were not in it yet.
    uint64_t add(Stretch wait);
  };

  Lock lock_;  // also for its teams' ledgers
  std::map<JobRankId, Peer> peers_;
  uint64_t total_ = 0;
  uint64_t changes_ = 0;
  std::array<Stretch, 2> latest_;  // by the host's clock, and by the GPU's
  Clock::time_point reviewed_at_ = Clock::now();
  uint64_t total_at_review_ = 0;
  Complaints complaints_;
  bool has_warned_ = false;
};

class WaitLedger {
 public:
  WaitLedger() = default;
  WaitLedger(WaitLedger&&) = delete;
  ~WaitLedger();

  // Once the team has formed. Until then it takes nothing.
  void open(std::shared_ptr<JobLedger> job, std::span<const JobRankId> members);
  bool is_open() const { return is_open_; }
  JobLedger& job() const { return *job_; }

  void note(const Label& label, int peer, const TimedWait& wait);
  // Takes what kernels have left in `page`. Their peers are `ranks`, unless that is empty.
  void collect(DeviceStatus& page, std::span<const int> ranks);

  // Nothing if the job's ledger is as it was at the last call.
  std::optional<WaitSummary> summary_if_changed();
  Waits waits();
  // The latest ones, oldest first.
  std::vector<RecordedWait> recent();

 private:
  static constexpr size_t kKept = 256;

  struct Entry {
    uint64_t ended;
    uint64_t nanoseconds;
    uint64_t number;
    int16_t peer;
    uint8_t collective;
    bool on_gpu;  // and so by its clock
  };
  struct Peer {
    JobRankId id;
    JobLedger::Peer* in_job;
    Waited waited;
  };

  // Under the lock. A wait that was sampled stands for `weight` of them.
  void add(const Entry& entry, uint64_t weight, bool is_sampled);

  std::shared_ptr<JobLedger> job_;
  std::atomic<bool> is_open_ = false;
  std::vector<Peer> peers_;  // by rank
  std::vector<Entry> entries_;
  uint64_t count_ = 0;
  uint64_t summarized_ = 0;
  // How far the host's clock is ahead of the GPU's, at most.
  std::optional<int64_t> gpu_offset_;
  uint64_t collected_at_ = 0;
};

}  // namespace tutti
