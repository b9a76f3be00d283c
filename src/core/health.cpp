#include "core/health.h"

#include <bit>

#include "core/mismatch.h"
#include "support/vocabulary.h"

namespace tutti {

std::optional<double> Patience::due() {
  const Clock::time_point now = Clock::now();
  if (waiting_ && now < next_) return std::nullopt;
  next_ = now + kInterval;
  if (std::exchange(waiting_, true)) return Seconds(now - since_).count();
  since_ = now;
  return std::nullopt;
}

Health::Health(std::string_view team, int rank, int size, const Settings& settings, const Log& log,
               Control& control, Journal& journal, Signals& signals)
    : team_(team),
      rank_(rank),
      settings_(settings),
      log_(log),
      control_(control),
      journal_(journal),
      signals_(signals),
      peers_(size),
      inquiry_(rank, size, control, journal, stops_) {}

Health::~Health() {
  as_parent_->let_go();
  const std::scoped_lock lock(whole_->mutex_);
  std::erase(whole_->parts_, this);
}

void Health::become_part_of(Health& whole, std::span<const int> ranks) {
  const std::scoped_lock lock(whole.mutex_);
  whole_ = &whole;
  ranks_in_whole_ = ranks;
  whole.parts_.push_back(this);
  whole.has_parts_ = true;
  if (failed()) signals_.abort = 1;
}

void Health::share_alarm(std::shared_ptr<uint64_t> word) {
  const std::scoped_lock lock(whole_->mutex_);
  alarm_owner_ = std::move(word);
  alarm_ = alarm_owner_.get();
  if (failed()) std::atomic_ref(*alarm_owner_).store(1);
}

// The whole counts as one.
template <class Visit>
void Health::with_each_part(Visit visit) {
  visit(*whole_);
  if (!whole_->has_parts_) return;
  const std::scoped_lock lock(whole_->mutex_);
  for (Health* part : whole_->parts_) visit(*part);
}

void Health::fail(const Error& error) {
  if (whole_ != this) return whole_->fail(error);
  const std::scoped_lock lock(mutex_);
  if (error_) return;
  // These two tell a caller that the team goes on.
  const bool is_mild =
      error.status() == TUTTI_ERROR_ARGUMENT || error.status() == TUTTI_ERROR_UNSUPPORTED;
  error_.emplace(is_mild ? TUTTI_ERROR_SYSTEM : error.status(), error.what());
  // The peers hear the cause before this rank's caller can leave.
  control_.announce(*error_);
  failing_ = true;
  log_.write(LogLevel::error, fmt::format("rank {}: {}", rank_, error.what()));
  record_if_wanted();
  if (on_failure_) on_failure_(*error_);
  with_each_part([](Health& part) {
    if (uint64_t* const alarm = part.alarm_) std::atomic_ref(*alarm).store(1);
  });
  failed_.store(true, std::memory_order_release);
  with_each_part([](Health& part) {
    std::atomic_ref(part.signals_.abort).store(1, std::memory_order_release);
  });
}

void Health::record(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  RecordFile file{.size = static_cast<int>(peers_.size()), .rank = rank_};
  file.team = team_;
  file.id = fmt::format("{:016x}", journal_.id());
  file.error = error_ ? error_->what() : "";
  file.ranks = inquiry_.testimony();
  save_record(file, folder);
}

// A team that has not formed has no id, and none of its calls has begun.
void Health::record_if_wanted() try {
  if (!settings_.record_folder.empty() && journal_.id() != 0) record(settings_.record_folder);
} catch (const std::exception& error) {
  log_.write(LogLevel::warn, fmt::format("TUTTI_RECORD_DIR: {}", error.what()));
}

void Health::fail_by_current() try { throw; } catch (const Mismatch& mismatch) {
  fail(whole_ == this ? mismatch : mismatch.in_team(ranks_in_whole_));
} catch (...) {
  fail(current_error());
}

void Health::note_mismatch() {
  const uint64_t word = std::atomic_ref(signals_.mismatched).load(std::memory_order_acquire);
  if (word == 0 || failed()) return;
  listen();  // a peer that has failed may have left garbage in place of its header
  const int peer = static_cast<int>(word - 1);
  try {
    if (word == Signals::kUnbalanced) {
      tutti::fail(
          TUTTI_ERROR_MISMATCH,
          "the counts differ: some rank sends a peer more or fewer bytes than that expects; "
          "TUTTI_CHECK=1 names the two");
    }
    if (word == Signals::kBadCounts) {
      tutti::fail(TUTTI_ERROR_MISMATCH,
                  "alltoallv: a count or displacement in device memory is negative or reaches past "
                  "its buffer's count, blocks of the output overlap, or this rank's two counts for "
                  "itself differ");
    }
    const auto& [expected, sent] = signals_.mismatches[peer % kMostGpuRanks];
    throw Mismatch(rank_, expected, peer, sent);
  } catch (...) {
    fail_by_current();
  }
}

void Health::listen() {
  if (const auto announced = whole_->control_.announced_failure()) fail(*announced);
}

// The cause was sent before the alarm was set, but a full socket may have refused it.
void Health::heed_alarm() {
  uint64_t* const alarm = alarm_;
  if (!alarm || std::atomic_ref(*alarm).load() == 0 || failed()) return;
  listen();
  fail({TUTTI_ERROR_PEER, "the team has failed on another rank of this node"});
}

void Health::check_closely() {
  with_each_part([](Health& part) {
    part.note_mismatch();
    part.heed_alarm();
  });
  if (!whole_->failing_) return;
  // What the caller then lets go on finds all the abort words set.
  const std::scoped_lock lock(whole_->mutex_);
  // A copy would share its text with the team's, by a count that ThreadSanitizer cannot see.
  throw Error(whole_->error_->status(), whole_->error_->what());
}

void Health::watch_kernels() {
  with_each_part([](Health& part) { part.watch_own_kernels(); });
}

void Health::watch_own_kernels() try {
  note_mismatch();
  for (int peer = 0; peer <= Signals::kOwnEntry && !failed(); ++peer) {
    const std::atomic_ref report(signals_.stalls[peer]);
    const uint64_t word = report.load();
    if (word == 0) continue;
    const auto stall = std::bit_cast<Signals::Stall>(word);
    const uint64_t call = std::atomic_ref(signals_.stalled_call).load();
    Label label{name_in(kCallNames, call % 256), call / 256, stall.timeout};
    if (contains(kMessages, call % 256))
      label.tag = static_cast<int32_t>(std::exchange(label.number, 0));
    check_wait(label, peer == Signals::kOwnEntry ? kOwnWork : peer, stall.waited);
    report.store(0);
  }
} catch (...) {
  fail(current_error());
}

}  // namespace tutti
