#include "core/fault/hang_report.h"

#include <tuple>

#include "core/ops/mismatch.h"
#include "support/vocabulary.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr auto kAskInterval = 300ms;
constexpr auto kAnswerTime = 1500ms;
// A rank may exit right after its last call, which the others are about to finish too.
constexpr auto kParting = 1s;

RecordedCall as_recorded(const Signature& call) {
  RecordedCall recorded;
  recorded.collective = name_in(kCallNames, call.collective);
  recorded.type = name_in(kTypeNames, call.type);
  if (call.collective < kCollectiveCount && contains(kReductions, call.collective))
    recorded.op = name_in(kOpNames, call.op);
  if (call.protocol != TUTTI_MEMORY_DETECT) recorded.memory = name_in(kMemoryNames, call.protocol);
  if (call.fusion != Fusion::none)
    recorded.fused = name_in(kFusionNames, static_cast<int>(call.fusion));
  recorded.count = call.count;
  recorded.root = call.root;
  recorded.digest = call.digest;
  return recorded;
}

}  // namespace

std::optional<RankRecord> HangReport::record_of(int rank, bool even_stale) {
  if (auto near = recorder_.read(rank)) return near;
  const Oob::Answer answer = oob_.answer_about(rank);
  if (!even_stale && !answer.is_last && Clock::now() - answer.at > kAnswerTime) return std::nullopt;
  return FlightRecorder::read(answer.body);
}

std::optional<RankRecord> HangReport::ask_after(int rank) {
  if (auto near = recorder_.read(rank)) return near;
  const std::scoped_lock lock(mutex_);
  if (Clock::now() - peers_[rank].asked_at > kAskInterval) {
    peers_[rank].asked_at = Clock::now();
    oob_.ask_about(rank);
  }
  return record_of(rank, false);
}

bool HangReport::is_mute(int rank) {
  const auto since = oob_.answer_about(rank).owed_since;
  return since && Clock::now() - *since > kAnswerTime;
}

bool HangReport::is_lost(int rank, int awaited, uint64_t number) {
  if (rank == rank_ || !oob_.has_spoken(rank) || !oob_.has_left(rank)) return false;
  const std::optional<RankRecord> record = record_of(rank, true);
  if (record && record->state != RankRecord::kPresent) {
    const bool compares =
        number > 0 && record->counts(number) && recorder_.read(rank_)->counts(number);
    if (compares && record->last < number) return true;
    // An exit waits for no call. But where waits name their ranks, one of them finds if it was
    // early.
    if (record->state == RankRecord::kLeft || awaited != kSomePeer) return false;
  }
  if (oob_.hosts() > 1) return true;
  if (!record && !recorder_.sees_all_leave()) return false;
  const std::scoped_lock lock(mutex_);
  std::optional<Clock::time_point>& since = peers_[rank].gone_since;
  if (!since) since = Clock::now();
  return Seconds(stops_.look(Seconds(Clock::now() - *since).count())) > kParting;
}

std::optional<int> HangReport::find_lost(int awaited, uint64_t number) {
  for (int rank = 0; rank < size_; ++rank) {
    if (is_lost(rank, awaited, number)) return rank;
  }
  return std::nullopt;
}

void HangReport::compare_calls(std::string_view team) {
  const RankRecord mine = *recorder_.read(rank_);
  for (int peer = 0; peer < size_; ++peer) {
    const std::optional<RankRecord> theirs = peer == rank_ ? std::nullopt : record_of(peer, true);
    if (!theirs) continue;
    const uint64_t last = std::min(mine.last, theirs->last);
    for (uint64_t number = std::max(mine.first, theirs->first);
         number <= last && mine.counts(number) && theirs->counts(number); ++number) {
      if (mine.call(number) == theirs->call(number)) continue;
      blamed_ = peer;
      fail_by_difference(team, number, rank_, {mine.call(number)}, peer, {theirs->call(number)});
    }
  }
}

// Of the ranks that wait in no collective, the one that is furthest behind. One that has come as
// far as this rank may just have finished, so it is named only if there can be no other.
int HangReport::find_idle(uint64_t number) {
  enum Suspicion { behind, mute, level, none };
  std::tuple<Suspicion, uint64_t, int> best{none, 0, kSomePeer};
  bool knows_all = true;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_) continue;
    const std::optional<RankRecord> record =
        oob_.has_spoken(rank) ? ask_after(rank) : record_of(rank, false);
    knows_all &= record.has_value();
    if (!record) {
      if (is_mute(rank)) best = std::min(best, {mute, 0, rank});
    } else if (record->waited_at == 0 || record->in_message != 0) {
      best = std::min(best, {record->last < number ? behind : level, record->last, rank});
    }
  }
  return std::get<Suspicion>(best) == level && !knows_all && number > 0 ? kSomePeer
                                                                        : std::get<int>(best);
}

HangReport::WaitChain HangReport::follow_waits(int first) {
  const bool forming = recorder_.id() == 0;
  WaitChain chain;
  for (int next = first, hops = 0; next >= 0 && next < size_; ++hops) {
    chain.is_circle = next == rank_ || hops == size_;
    if (chain.is_circle) break;
    const std::optional<RankRecord> record = ask_after(next);
    // This rank may have the flight recorder's board before that one writes to it.
    const bool notes = record && record->waited_at != 0;
    const int told = forming ? oob_.awaited_by(next) : -1;
    if (!notes && told < 0) return {.idle = next};
    if (notes && record->in_message != 0 && chain.first_in_message < 0)
      chain.first_in_message = next;
    next = notes ? static_cast<int>(record->awaits) : told;
  }
  return chain;
}

int HangReport::find_late(int peer, uint64_t number, bool for_message) {
  if (peer < 0 && peer != kSomePeer) return peer;
  if (recorder_.id() == 0 && peer >= 0) oob_.say_awaited(peer);
  const WaitChain chain = follow_waits(peer);
  int late = chain.idle;
  // In a deadlock, the rank to look at is one that does something other than this rank does.
  if (chain.is_circle) late = for_message ? peer : chain.first_in_message;
  if (late < 0) {
    const int absent = find_idle(number);
    const int behind_it = follow_waits(absent).idle;
    late = behind_it >= 0 ? behind_it : absent >= 0 ? absent : peer;
  }
  // A rank that has just failed waits no more, and so looks idle. It has said why before that.
  if (const auto announced = oob_.announced_failure()) throw Error(*announced);
  return late;
}

std::string HangReport::blame(int rank) {
  suspect(rank);
  const std::string_view place = recorder_.place_of(rank);
  return place.empty() ? fmt::format("rank {}", rank) : fmt::format("rank {} ({})", rank, place);
}

std::string HangReport::describe_lost(int rank) {
  const std::optional<RankRecord> record = record_of(rank, true);
  const uint64_t state = record ? record->state : RankRecord::kAbsent;
  if (state == RankRecord::kLeft) return blame(rank) + ", which has destroyed the team";
  if (state == RankRecord::kExited) return blame(rank) + ", which has exited";
  if (const std::string why = oob_.why_unreachable(rank); !why.empty())
    return fmt::format("{}, {}; if it lives, check the firewall", blame(rank), why);
  const bool would_know = record || (oob_.hosts() > 1 && oob_.has_spoken(rank));
  return blame(rank) + (would_know ? ", which has died" : ", which has died or destroyed the team");
}

std::string HangReport::describe_silent(int rank) {
  if (const std::string why = oob_.why_unreachable(rank); !why.empty())
    return fmt::format("{}, {}", blame(rank), why);
  return fmt::format("{}, whose host has not answered for {:.0f} s", blame(rank),
                     oob_.silence_of(rank));
}

std::string HangReport::describe_late(int rank) {
  if (oob_.silence_of(rank) > 0) return describe_silent(rank);
  std::string text = blame(rank);
  const std::optional<RankRecord> record = record_of(rank, false);
  if (!record) return is_mute(rank) ? text + ", which is stopped or cut off" : text;
  if (record->last == 0) {
    text += ", which has made no call";
  } else {
    text += fmt::format(", whose last call was {} ({})", record->last,
                        name_in(kCallNames, record->call(record->last).collective));
  }
  if (record->uncounted != 0) text += " outside graphs";
  if (record->message != 0) text += ", and then a " + record->describe_message();
  return text;
}

std::vector<RecordedRank> HangReport::evidence() {
  std::vector<RecordedRank> all;
  for (const int rank : {rank_, blamed_.load()}) {
    const std::optional<RankRecord> record = rank >= 0 ? record_of(rank, true) : std::nullopt;
    if (!record) continue;
    RecordedRank& recorded = all.emplace_back();
    recorded.rank = rank;
    recorded.place = recorder_.place_of(rank);
    recorded.last = record->last;
    if (record->uncounted != 0) recorded.captured_after = record->uncounted - 1;
    recorded.then = record->describe_message();
    for (uint64_t number = record->first; number <= record->last; ++number) {
      recorded.calls.push_back(as_recorded(record->call(number)));
    }
  }
  return all;
}

}  // namespace tutti
