// What Health makes of a wait that lasts: a lost rank, a mismatch, a warning or the deadline.
#include "core/health.h"

namespace tutti {

std::string Health::describe(const Label& label) const {
  const std::string which = label.tag >= 0     ? fmt::format("tag {} on ", label.tag)
                            : label.number > 0 ? fmt::format("call {} on ", label.number)
                                               : "";
  return fmt::format("{} ({}team \"{}\")", label.what, which, team_);
}

std::string Health::describe_late(int peer) {
  return peer == kOwnWork     ? "this rank's own earlier work"
         : peer == kSomePeer  ? "one of the other ranks"
         : peer == kBootstrap ? "the bootstrap's allgather"
         : peer == kMaster    ? control_.describe_master()
                              : inquiry_.describe_late(peer);
}

std::optional<int> Health::find_lost(const Label& label, int peer, bool looks_round) {
  // A rank may leave as soon as it has sent all it owes, so a look that raced with its last send
  // proves nothing. Waiting for it again and again does.
  constexpr int kSightings = 3;
  if (peer >= 0 && control_.has_left(peer) && ++peers_[peer].seen_gone >= kSightings) return peer;
  return looks_round ? inquiry_.find_lost(peer, label.number) : std::nullopt;
}

bool Health::is_held_up_by(int peer) const {
  constexpr std::chrono::milliseconds kJustNow{200};
  return peers_[peer].on_stream || Clock::now() - peers_[peer].awaited_at.load() < kJustNow;
}

// Of all ranks on a host that wait for it, one warns, once for the call that it is late for.
void Health::warn(const Label& label, int late) {
  const std::optional<Diary> diary = late >= 0 ? inquiry_.ask_after(late) : std::nullopt;
  const uint64_t mark = diary ? std::min(diary->last + 1, label.number) : label.number;
  if (recorded_at_ <= label.number) {
    recorded_at_ = label.number + 1;
    if (late >= 0) inquiry_.suspect(late);
    record_if_wanted();
  }
  if (!journal_.claims_warning(late, mark)) return;
  log_.write(LogLevel::warn,
             fmt::format("rank {}: {} has waited {:g} s for {}", rank_, describe(label),
                         settings_.warn_after, describe_late(late)));
}

void Health::check_wait(const Label& label, int peer, double waited) {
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
  if (collective || (message && is_held_up_by(peer))) journal_.note_wait(peer, message);
  if (looks_round) next_look_ = Clock::now() + kLookInterval;

  // In this order, as a rank that fails says why before it leaves.
  const std::optional<int> lost = find_lost(label, peer, looks_round);
  if (const auto announced = control_.announced_failure()) throw Error(*announced);
  if (looks_round || (lost && collective)) inquiry_.compare_calls(team_);
  if (parent_ && journal_.id() == 0 && (looks_round || lost)) {
    parent_->check(describe(label), control_, lost);
  }
  if (lost) {
    tutti::fail(TUTTI_ERROR_PEER, "{} needs {}", describe(label), inquiry_.describe_lost(*lost));
  }
  if (!lasts) return;

  // Following the waits from rank to rank takes a connection to each, and some time.
  const bool soon = waited + 2 >= std::min(label.timeout, settings_.warn_after);
  const bool seeks = (collective || message) && (soon || peer == kSomePeer);
  const int late = seeks ? inquiry_.find_late(peer, label.number, message) : peer;
  const bool unheard = late >= 0 && !inquiry_.ask_after(late);
  // Another wait, a later look or an answer from another host may name the right rank, so that
  // comes first.
  const bool defers = late == kOwnWork || late == kMaster || late == kSomePeer ||
                      (unheard && late != peer && control_.is_remote(late));
  if (waited > label.timeout + (defers ? 1 : 0)) {
    tutti::fail(TUTTI_ERROR_TIMEOUT,
                "{} waited {:g} s for {}; if that is just slow, raise TUTTI_TIMEOUT",
                describe(label), label.timeout, describe_late(late));
  }
  if (late != kOwnWork && waited >= settings_.warn_after + (late == kSomePeer ? 1 : 0))
    warn(label, late);
}

}  // namespace tutti
