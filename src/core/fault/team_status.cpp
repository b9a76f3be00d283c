#include "core/fault/team_status.h"

#include <bit>

#include "core/ops/mismatch.h"
#include "support/vocabulary.h"

namespace tutti {

TeamStatus::TeamStatus(std::string_view team, int rank, int size, const Settings& settings,
                       const Log& log, Oob& oob, FlightRecorder& recorder,
                       DeviceStatus& device_status)
    : team_(team),
      rank_(rank),
      settings_(settings),
      log_(log),
      oob_(oob),
      recorder_(recorder),
      device_status_(device_status),
      peers_(size),
      hang_report_(rank, size, oob, recorder, stops_) {}

TeamStatus::~TeamStatus() {
  as_parent_->let_go();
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
  alarm_owner_ = std::move(word);
  alarm_ = alarm_owner_.get();
  if (failed()) std::atomic_ref(*alarm_owner_).store(1);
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
  with_each_part([](TeamStatus& part) {
    if (uint64_t* const alarm = part.alarm_) std::atomic_ref(*alarm).store(1);
  });
  failed_.store(true, std::memory_order_release);
  with_each_part([](TeamStatus& part) {
    std::atomic_ref(part.device_status_.abort).store(1, std::memory_order_release);
  });
}

void TeamStatus::record(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  RecordFile file{.size = static_cast<int>(peers_.size()), .rank = rank_};
  file.team = team_;
  file.id = fmt::format("{:016x}", recorder_.id());
  file.error = error_ ? error_->what() : "";
  file.ranks = hang_report_.evidence();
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
  try {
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
    const auto& [expected, sent] = device_status_.mismatches[peer % kMaxGpuRanks];
    throw Mismatch(rank_, expected, peer, sent);
  } catch (...) {
    fail_by_current();
  }
}

void TeamStatus::listen() {
  if (const auto announced = whole_->oob_.announced_failure()) fail(*announced);
}

// The cause was sent before the alarm was set, but a full socket may have refused it.
void TeamStatus::heed_alarm() {
  uint64_t* const alarm = alarm_;
  if (!alarm || std::atomic_ref(*alarm).load() == 0 || failed()) return;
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

void TeamStatus::watch_kernels() {
  with_each_part([](TeamStatus& part) { part.watch_own_kernels(); });
}

void TeamStatus::watch_own_kernels() try {
  note_mismatch();
  for (int peer = 0; peer <= DeviceStatus::kOwnEntry && !failed(); ++peer) {
    const std::atomic_ref report(device_status_.stalls[peer]);
    const uint64_t word = report.load();
    if (word == 0) continue;
    const auto stall = std::bit_cast<DeviceStatus::Stall>(word);
    const uint64_t call = std::atomic_ref(device_status_.stalled_call).load();
    Label label{name_in(kCallNames, call % 256), call / 256, stall.timeout};
    if (contains(kMessages, call % 256))
      label.tag = static_cast<int32_t>(std::exchange(label.number, 0));
    check_wait(label, peer == DeviceStatus::kOwnEntry ? kOwnWork : peer, stall.waited);
    report.store(0);
  }
} catch (...) {
  fail(current_error());
}

std::string TeamStatus::describe(const Label& label) const {
  const std::string which = label.tag >= 0     ? fmt::format("tag {} on ", label.tag)
                            : label.number > 0 ? fmt::format("call {} on ", label.number)
                                               : "";
  return fmt::format("{} ({}team \"{}\")", label.what, which, team_);
}

std::string TeamStatus::describe_late(int peer) {
  return peer == kOwnWork     ? "this rank's own earlier work"
         : peer == kSomePeer  ? "one of the other ranks"
         : peer == kBootstrap ? "the bootstrap's allgather"
         : peer == kMaster    ? oob_.describe_master()
                              : hang_report_.describe_late(peer);
}

std::optional<int> TeamStatus::find_lost(const Label& label, int peer, bool looks_round) {
  // A rank may leave as soon as it has sent all it owes, so a look that raced with its last send
  // proves nothing. Waiting for it again and again does.
  constexpr int kSightings = 3;
  if (peer >= 0 && oob_.has_left(peer) && ++peers_[peer].seen_gone >= kSightings) return peer;
  return looks_round ? hang_report_.find_lost(peer, label.number) : std::nullopt;
}

bool TeamStatus::is_held_up_by(int peer) const {
  constexpr std::chrono::milliseconds kJustNow{200};
  return peers_[peer].on_stream || Clock::now() - peers_[peer].awaited_at.load() < kJustNow;
}

// Of all ranks on a host that wait for it, one warns, once for the call that it is late for.
void TeamStatus::warn(const Label& label, int late) {
  const std::optional<RankRecord> record = late >= 0 ? hang_report_.ask_after(late) : std::nullopt;
  const uint64_t mark = record ? std::min(record->last + 1, label.number) : label.number;
  if (recorded_at_ <= label.number) {
    recorded_at_ = label.number + 1;
    if (late >= 0) hang_report_.suspect(late);
    record_if_wanted();
  }
  if (!recorder_.claims_warning(late, mark)) return;
  log_.write(LogLevel::warn,
             fmt::format("rank {}: {} has waited {:g} s for {}", rank_, describe(label),
                         settings_.warn_after, describe_late(late)));
}

void TeamStatus::check_wait(const Label& label, int peer, double waited) {
  if (whole_ != this)
    return whole_->check_wait(label, peer >= 0 ? ranks_in_whole_[peer] : peer, waited);
  constexpr std::chrono::milliseconds kLookInterval{100};
  waited = stops_.look(waited);
  const bool collective = label.needs_all_ranks() && peer != kOwnWork;
  const bool message = label.is_message() && peer >= 0;
  const bool lasts =
      waited >= std::min({Seconds(kLookInterval).count(), label.timeout, settings_.warn_after});
  const bool looks_round =
      collective && lasts && (waited > label.timeout || Clock::now() >= next_look_.load());
  if (collective || (message && is_held_up_by(peer))) recorder_.note_wait(peer, message);
  if (looks_round) next_look_ = Clock::now() + kLookInterval;

  // In this order, as a rank that fails says why before it leaves.
  const std::optional<int> lost = find_lost(label, peer, looks_round);
  if (const auto announced = oob_.announced_failure()) throw Error(*announced);
  if (looks_round || (lost && collective)) hang_report_.compare_calls(team_);
  if (parent_ && recorder_.id() == 0 && (looks_round || lost)) {
    parent_->check(describe(label), oob_, lost);
  }
  if (lost) {
    tutti::fail(TUTTI_ERROR_PEER, "{} needs {}", describe(label),
                hang_report_.describe_lost(*lost));
  }
  if (!lasts) return;

  // Following the waits from rank to rank takes a connection to each, and some time.
  const bool soon = waited + 2 >= std::min(label.timeout, settings_.warn_after);
  const bool seeks = (collective || message) && (soon || peer == kSomePeer);
  const int late = seeks ? hang_report_.find_late(peer, label.number, message) : peer;
  const bool unheard = late >= 0 && !hang_report_.ask_after(late);
  // Another wait, a later look or an answer from another host may name the right rank, so that
  // comes first.
  const bool defers = late == kOwnWork || late == kMaster || late == kSomePeer ||
                      (unheard && late != peer && oob_.is_remote(late));
  if (waited > label.timeout + (defers ? 1 : 0)) {
    tutti::fail(TUTTI_ERROR_TIMEOUT,
                "{} waited {:g} s for {}; if that is just slow, raise TUTTI_TIMEOUT",
                describe(label), label.timeout, describe_late(late));
  }
  if (late != kOwnWork && waited >= settings_.warn_after + (late == kSomePeer ? 1 : 0))
    warn(label, late);
}

}  // namespace tutti
