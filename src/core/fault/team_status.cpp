#include "core/fault/team_status.h"

#include "core/ops/mismatch.h"
#include "support/vocabulary.h"

namespace tutti {

TeamStatus::TeamStatus(std::string_view team, int rank, int size, const Settings& settings,
                       const Log& log, Oob& oob, FlightRecorder& recorder,
                       DeviceStatus& device_status)
    : team_(team),
      rank_(rank),
      size_(size),
      settings_(settings),
      log_(log),
      oob_(oob),
      recorder_(recorder),
      device_status_(device_status),
      watchdog_(*this) {}

TeamStatus::~TeamStatus() {
  watchdog_.leave_children();
  const std::scoped_lock lock(whole_->mutex_);
  std::erase(whole_->parts_, this);
}

void TeamStatus::become_part_of(TeamStatus& whole, std::span<const int> ranks) {
  const std::scoped_lock lock(whole.mutex_);
  whole_ = &whole;
  ranks_in_whole_ = ranks;
  whole.parts_.push_back(this);
  whole.has_parts_ = true;
  if (failed()) device_status_.abort = 1;
}

void TeamStatus::share_alarm(std::shared_ptr<uint64_t> word) {
  const std::scoped_lock lock(whole_->mutex_);
  if (failed()) std::atomic_ref(*word).store(1);
  alarm_storage_.push_front({std::move(word), alarms_});
  alarms_ = &alarm_storage_.front();
}

// The whole counts as one.
template <class Visit>
void TeamStatus::with_each_part(Visit visit) {
  visit(*whole_);
  if (!whole_->has_parts_) return;
  const std::scoped_lock lock(whole_->mutex_);
  for (TeamStatus* part : whole_->parts_) visit(*part);
}

void TeamStatus::fail(const Error& error) {
  if (whole_ != this) return whole_->fail(error);
  const std::scoped_lock lock(mutex_);
  if (error_) return;
  // These two tell a caller that the team goes on.
  const bool is_mild =
      error.status() == TUTTI_ERROR_ARGUMENT || error.status() == TUTTI_ERROR_UNSUPPORTED;
  error_.emplace(is_mild ? TUTTI_ERROR_SYSTEM : error.status(), error.what());
  // The peers hear the cause before this rank's caller can leave.
  oob_.announce(*error_);
  failing_ = true;
  log_.write(LogLevel::error, fmt::format("rank {}: {}", rank_, error.what()));
  record_if_wanted();
  if (on_failure_) on_failure_(*error_);
  with_each_part([this](TeamStatus& part) {
    std::atomic_ref(part.device_status_.held).store(holds_ ? 1 : 0);
    for (const Alarm& each : part.alarm_storage_) std::atomic_ref(*each.word).store(1);
  });
  failed_.store(true, std::memory_order_release);
  with_each_part([](TeamStatus& part) {
    std::atomic_ref(part.device_status_.abort).store(1, std::memory_order_release);
  });
}

void TeamStatus::hold_streams(bool holds) {
  const std::scoped_lock lock(mutex_);
  if (!holds_.exchange(holds)) return;
  with_each_part([](TeamStatus& part) { std::atomic_ref(part.device_status_.held).store(0); });
}

void TeamStatus::record(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  RecordFile file{.size = size_, .rank = rank_};
  file.team = team_;
  file.id = fmt::format("{:016x}", recorder_.id());
  file.error = error_ ? error_->what() : "";
  file.ranks = watchdog_.hang_report().evidence();
  file.job_rank = fmt::format("{:016x}", recorder_.own_id());
  collect_waits();
  file.waits = ledger_.recent();
  save_record(file, folder);
}

// A team that has not formed has no id, and none of its calls has begun.
void TeamStatus::record_if_wanted() try {
  if (!settings_.record_folder.empty() && recorder_.id() != 0) record(settings_.record_folder);
} catch (const std::exception& error) {
  log_.write(LogLevel::warn, fmt::format("TUTTI_RECORD_DIR: {}", error.what()));
}

void TeamStatus::fail_by_current() try { throw; } catch (const Mismatch& mismatch) {
  fail(whole_ == this ? mismatch : mismatch.in_team(ranks_in_whole_));
} catch (...) {
  fail(current_error());
}

void TeamStatus::note_mismatch() {
  const uint64_t word = std::atomic_ref(device_status_.mismatched).load(std::memory_order_acquire);
  if (word == 0 || failed()) return;
  listen();  // a peer that has failed may have left garbage in place of its header
  const int peer = static_cast<int>(word - 1);
  fail_on_error([&] {
    if (word == DeviceStatus::kUnbalanced) {
      tutti::fail(
          TUTTI_ERROR_MISMATCH,
          "the counts differ: some rank sends a peer more or fewer bytes than that expects; "
          "TUTTI_CHECK=1 names the two");
    }
    if (word == DeviceStatus::kBadCounts) {
      tutti::fail(TUTTI_ERROR_MISMATCH,
                  "alltoallv: a count or displacement in device memory is negative or reaches past "
                  "its buffer's count, blocks of the output overlap, or this rank's two counts for "
                  "itself differ");
    }
    if (word == DeviceStatus::kBadBarrier) {
      tutti::fail(TUTTI_ERROR_MISMATCH,
                  "the program's own kernel asked for a barrier past barrier_count, or has fewer "
                  "threads in a block than the team has ranks");
    }
    const auto& [expected, sent] = device_status_.mismatches[peer % kMaxGpuRanks];
    throw Mismatch(rank_, expected, peer, sent);
  });
}

void TeamStatus::listen() {
  if (const auto announced = whole_->oob_.announced_failure()) fail(*announced);
}

// The cause was sent before the alarm was set, but a full socket may have refused it.
void TeamStatus::heed_alarm() {
  const Alarm* alarm = alarms_;
  while (alarm && std::atomic_ref(*alarm->word).load() == 0) alarm = alarm->next;
  if (!alarm || failed()) return;
  listen();
  fail({TUTTI_ERROR_PEER, "the team has failed on another rank of this node"});
}

void TeamStatus::check_closely() {
  with_each_part([](TeamStatus& part) {
    part.note_mismatch();
    part.heed_alarm();
  });
  if (!whole_->failing_) return;
  // What the caller then lets go on finds all the abort words set.
  const std::scoped_lock lock(whole_->mutex_);
  // A copy would share its text with the team's, by a count that ThreadSanitizer cannot see.
  throw Error(whole_->error_->status(), whole_->error_->what());
}

void TeamStatus::collect_waits() {
  with_each_part(
      [this](TeamStatus& part) { ledger_.collect(part.device_status_, part.ranks_in_whole_); });
}

void TeamStatus::note_wait(const Label& label, int peer, const TimedWait& wait) {
  whole_->ledger_.note(label, whole_ != this ? ranks_in_whole_[peer] : peer, wait);
}

void TeamStatus::watch_kernels() {
  collect_waits();
  with_each_part([](TeamStatus& part) {
    part.fail_on_error([&] {
      part.note_mismatch();
      Watchdog::check_stalls(part, part.device_status_);
    });
  });
}

void TeamStatus::check_wait(const Label& label, int peer, double waited) {
  whole_->watchdog_.check_wait(label, whole_ != this && peer >= 0 ? ranks_in_whole_[peer] : peer,
                               waited);
}

}  // namespace tutti
