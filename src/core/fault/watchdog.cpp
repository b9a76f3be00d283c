#include "core/fault/watchdog.h"

#include <bit>
#include <cmath>
#include <thread>

#include "core/fault/team_status.h"
#include "support/vocabulary.h"

namespace tutti {

namespace {

// A wait that has not been heard of for so long has ended.
constexpr std::chrono::milliseconds kWaitEnded{400};

}  // namespace

Watchdog::Watchdog(TeamStatus& status)
    : status_(status),
      settings_(status.settings_),
      oob_(status.oob_),
      recorder_(status.recorder_),
      peers_(status.size_),
      hang_report_(status.rank_, status.size_, oob_, recorder_, stops_) {}

std::string Watchdog::describe(const Label& label) const {
  const std::string which = label.tag >= 0     ? fmt::format("tag {} on ", label.tag)
                            : label.number > 0 ? fmt::format("call {} on ", label.number)
                                               : "";
  return fmt::format("{} ({}team \"{}\")", label.what, which, status_.team_);
}

std::string Watchdog::describe_late(int peer) {
  return peer == kOwnWork     ? "this rank's own earlier work"
         : peer == kSomePeer  ? "one of the other ranks"
         : peer == kBootstrap ? oob_.describe_bootstrap()
         : peer == kMaster    ? oob_.describe_master()
                              : hang_report_.describe_late(peer);
}

std::optional<int> Watchdog::find_lost(const Label& label, int peer, bool looks_round) {
  // A rank may leave as soon as it has sent all it owes, so a look that raced with its last send
  // proves nothing. Waiting for it again and again does.
  constexpr int kSightings = 3;
  if (peer >= 0 && oob_.has_left(peer) && ++peers_[peer].seen_gone >= kSightings) return peer;
  return looks_round ? hang_report_.find_lost(peer, label.number) : std::nullopt;
}

bool Watchdog::is_held_up_by(int peer) const {
  constexpr std::chrono::milliseconds kJustNow{200};
  return peers_[peer].on_stream || Clock::now() - peers_[peer].awaited_at.load() < kJustNow;
}

// Of all ranks on a host that wait for it, one warns, once for the call that it is late for.
void Watchdog::warn(const Label& label, int late) {
  const std::optional<RankRecord> record = late >= 0 ? hang_report_.ask_after(late) : std::nullopt;
  const uint64_t mark = record ? std::min(record->last + 1, label.number) : label.number;
  if (recorded_at_ <= label.number) {
    recorded_at_ = label.number + 1;
    if (late >= 0) hang_report_.suspect(late);
    status_.record_if_wanted();
  }
  if (!recorder_.claims_warning(late, mark)) return;
  status_.log_.write(LogLevel::warn,
                     fmt::format("rank {}: {} has waited {:g} s for {}", status_.rank_,
                                 describe(label), settings_.warn_after, describe_late(late)));
}

// True while a host that the wait may need is silent. That is no death, so it has the whole timeout
// to come back, and two seconds for that to show.
bool Watchdog::check_outage(const Label& label, int peer, int late, double waited,
                            bool looks_round) {
  std::pair<double, int> longest{0, -1};
  for (int rank = 0; oob_.hosts() > 1 && rank < status_.size_; ++rank) {
    if (rank != peer && rank != late && !(looks_round && oob_.has_spoken(rank))) continue;
    if (const double silence = oob_.silence_of(rank); silence > longest.first)
      longest = {silence, rank};
  }
  const auto [silence, rank] = longest;
  if (silence == 0) return false;
  const bool is_given_up = std::min(silence, waited) > settings_.host_timeout;
  if (is_given_up || (silence > label.timeout + 2 && waited > label.timeout)) {
    fail(TUTTI_ERROR_PEER, "{} needs {}; to wait longer, raise {}", describe(label),
         hang_report_.describe_silent(rank), is_given_up ? "TUTTI_HOST_TIMEOUT" : "TUTTI_TIMEOUT");
  }
  if (std::isfinite(settings_.warn_after) && recorder_.claims_outage_warning()) {
    status_.log_.write(LogLevel::warn,
                       fmt::format("rank {}: {} is waiting for {}", status_.rank_, describe(label),
                                   hang_report_.describe_silent(rank)));
  }
  return true;
}

void Watchdog::note_long_wait(const LongWait& wait) {
  const auto longest = long_wait_.lock();
  if (wait.seconds >= longest->seconds || wait.seen_at - longest->seen_at > kWaitEnded)
    *longest = wait;
}

std::optional<Watchdog::LongWait> Watchdog::long_wait() {
  const LongWait wait = *long_wait_.lock();
  if (wait.seconds < 1 || Clock::now() - wait.seen_at > kWaitEnded) return std::nullopt;
  return wait;
}

void Watchdog::check_wait(const Label& label, int peer, double waited) {
  constexpr std::chrono::milliseconds kLookInterval{100};
  waited = stops_.look(waited);
  const bool collective = label.needs_all_ranks() && peer != kOwnWork;
  const bool is_users = label.what == Label::kUsersKernel;
  const bool message = (label.is_message() || is_users) && peer >= 0;
  const bool lasts =
      waited >= std::min({Seconds(kLookInterval).count(), label.timeout, settings_.warn_after});
  const bool looks_round =
      collective && lasts && (waited > label.timeout || Clock::now() >= next_look_.load());
  const bool is_held_up = collective || is_users || (message && is_held_up_by(peer));
  if (is_held_up) recorder_.note_wait(peer, message);
  if (looks_round) next_look_ = Clock::now() + kLookInterval;

  // In this order, as a rank that fails says why before it leaves.
  const std::optional<int> lost = find_lost(label, peer, looks_round);
  if (const auto announced = oob_.announced_failure()) throw Error(*announced);
  if (looks_round || (lost && collective)) hang_report_.compare_calls(status_.team_);
  if (parent_ && recorder_.id() == 0 && (looks_round || lost)) {
    parent_->check(describe(label), oob_, lost);
  }
  if (lost) {
    fail(TUTTI_ERROR_PEER, "{} needs {}", describe(label), hang_report_.describe_lost(*lost));
  }
  if (!lasts) return;
  if (recorder_.id() == 0 && peer >= 0 && waited > 1 && oob_.is_absent(peer))
    oob_.look_for_other_user(peer);

  // Following the waits from rank to rank takes a connection to each, and some time.
  const bool soon = waited + 2 >= std::min(label.timeout, settings_.warn_after);
  const bool seeks = (collective || message) && (soon || peer == kSomePeer);
  const int late = seeks ? hang_report_.find_late(peer, label.number, message) : peer;
  if (is_held_up) note_long_wait({label, peer >= 0 ? peer : late, waited, Clock::now()});
  const bool unheard = late >= 0 && !hang_report_.ask_after(late);
  // Another wait, a later look or an answer from another host may name the right rank, so that
  // comes first.
  const bool defers = late == kOwnWork || late == kMaster || late == kSomePeer ||
                      (unheard && late != peer && oob_.is_remote(late));
  if (check_outage(label, peer, late, waited, looks_round)) return;
  // It takes some seconds to find that a host is silent. After that, TCP may pause for as long
  // again.
  const bool may_be_silent =
      oob_.hosts() > 1 && (late == kSomePeer || (unheard && oob_.is_remote(late)));
  const double deadline = std::max(label.timeout + (defers ? 1 : 0), may_be_silent ? 3.0 : 0.0);
  if (waited > deadline && waited > deadline + 2 * oob_.outage_within(waited)) {
    fail(TUTTI_ERROR_TIMEOUT, "{} waited {:g} s for {}; if that is just slow, raise TUTTI_TIMEOUT",
         describe(label), label.timeout, describe_late(late));
  }
  if (late != kOwnWork && waited >= settings_.warn_after + (late == kSomePeer ? 1 : 0))
    warn(label, late);
}

Survivors Watchdog::ask_for_survivors() {
  constexpr double kLongestPatience = 6;
  status_.listen();
  return {status_.rank_, status_.size_, oob_, status_.failed(),
          std::min({kLongestPatience, settings_.host_timeout, settings_.timeout})};
}

std::vector<int> Watchdog::survivors() {
  may_go_on_ = false;
  const bool had_failed = status_.failed();
  for (Survivors asked = ask_for_survivors();;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    const std::optional<std::vector<int>> ranks = asked.poll();
    if (!ranks) continue;
    may_go_on_ = had_failed;
    return *ranks;
  }
}

void Watchdog::check_stalls(Status& status, DeviceStatus& page) {
  for (int entry = 0; entry < std::ssize(page.stalls) && !status.failed(); ++entry) {
    const std::atomic_ref report(page.stalls[entry]);
    const uint64_t word = report.load();
    if (word == 0) continue;
    const auto stall = std::bit_cast<DeviceStatus::Stall>(word);
    const uint64_t call = std::atomic_ref(page.stalled_call).load();
    Label label{name_in(kCallNames, call % 256), call / 256, stall.timeout};
    if (call == DeviceStatus::kUsersKernel) label.what = Label::kUsersKernel;
    if (label.is_message()) label.tag = static_cast<int32_t>(std::exchange(label.number, 0));
    int peer = entry == DeviceStatus::kOwnEntry ? kOwnWork : entry;
    if (entry >= DeviceStatus::kFirstFifo)
      peer = std::atomic_ref(page.fifo_peers[entry - DeviceStatus::kFirstFifo]).load();
    status.check_wait(label, peer, stall.waited);
    report.store(0);
  }
}

bool Watchdog::look(uint64_t proxy_heartbeat) {
  constexpr double kStuck = 2;  // seconds; a busy machine may keep a thread waiting for less
  if (look_timer_.due()) {
    status_.watch_kernels();
    const Clock::time_point now = Clock::now();
    if (std::exchange(heartbeat_, proxy_heartbeat) != proxy_heartbeat || proxy_heartbeat % 2 == 0)
      heard_at_ = now;
    stuck_for_ = now > heard_at_ ? time_running(Seconds(now - heard_at_).count()) : 0;
    if (stuck_for_ >= settings_.timeout + kStuck) {
      status_.fail({TUTTI_ERROR_TIMEOUT,
                    fmt::format("team \"{}\" waited {:g} s for this rank's progress thread, which "
                                "is stuck in CUDA, NCCL or UCX; a debugger shows where",
                                status_.team_, settings_.timeout)});
    }
  }
  return stuck_for_ >= kStuck && status_.failed();
}

}  // namespace tutti
