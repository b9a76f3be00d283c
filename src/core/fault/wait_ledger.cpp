#include "core/fault/wait_ledger.h"

#include <cmath>

#include "support/vocabulary.h"

namespace tutti {
namespace {

// A complaint takes 8 waits that were timed, or 256 samples.
constexpr uint64_t kEvidenceOfAWait = 32;
constexpr uint64_t kEnoughEvidence = 256;
// Beyond so many, ranks with which no team is left are forgotten.
constexpr size_t kMaxPastPeers = 2 * TUTTI_MOST_RANKS;

uint64_t nanoseconds_of(auto time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// Keeps the entries with the longest waits.
void keep_if_long(WaitSummary::Entries& entries, JobRankId id, const Waited& waited) {
  WaitSummary::Entry& least =
      *std::ranges::min_element(entries, {}, &WaitSummary::Entry::nanoseconds);
  if (waited.nanoseconds > least.nanoseconds) least = {id, waited.calls, waited.nanoseconds};
}

}  // namespace

uint64_t JobLedger::Stretch::add(Stretch wait) {
  const uint64_t length = wait.to - wait.from;
  if (wait.from > to || wait.to < from) {
    *this = wait;
    return length;
  }
  const uint64_t overlap = std::min(to, wait.to) - std::max(from, wait.from);
  *this = {std::min(from, wait.from), std::max(to, wait.to)};
  return length - overlap;
}

// A single long wait is the watchdog's business, so a round goes on until there have been several.
std::optional<std::pair<JobRankId, Complaint>> JobLedger::review(Clock::time_point now) {
  const std::scoped_lock lock(lock_);
  const double seconds = Seconds(now - reviewed_at_).count();
  if (seconds < Complaint::kShortest || peers_.empty()) return std::nullopt;
  const auto share = [&](uint64_t waited) {
    return std::min(1.0, static_cast<double>(waited) / 1e9 / seconds);
  };
  const auto [id, worst] =
      *std::ranges::max_element(peers_, {}, [](const auto& each) { return each.second.recent; });
  const bool is_much = share(worst.recent) > kSlowShare;
  const bool is_sure = worst.evidence >= kEnoughEvidence;
  if (is_much && !is_sure && seconds < Complaint::kLongest) return std::nullopt;

  const Complaint complaint{
      static_cast<uint8_t>(100 * share(worst.recent)),
      static_cast<uint8_t>(100 * share(total_ - total_at_review_)),
      static_cast<uint16_t>(std::lround(std::min(seconds, Complaint::kLongest)))};
  for (auto& [each, peer] : peers_) peer.recent = peer.evidence = 0;
  reviewed_at_ = now;
  total_at_review_ = total_;
  if (!is_much || !is_sure) return std::nullopt;
  return std::pair(id, complaint);
}

std::optional<double> JobLedger::hear(Complaint complaint, Clock::time_point now) {
  const std::scoped_lock lock(lock_);
  const std::optional<double> cost = complaints_.hear(complaint, now, total_);
  return cost && !std::exchange(has_warned_, true) ? cost : std::nullopt;
}

JobRankWaits JobLedger::waits() {
  const std::scoped_lock lock(lock_);
  JobRankWaits all{total_};
  for (const auto& [id, peer] : peers_) {
    if (peer.waited.calls > 0) all.waits[id] = peer.waited;
  }
  return all;
}

WaitLedger::~WaitLedger() {
  if (!job_) return;
  const std::scoped_lock lock(job_->lock_);
  for (const Peer& each : peers_) {
    if (--each.in_job->teams == 0 &&
        (each.in_job->waited.calls == 0 || job_->peers_.size() > kMaxPastPeers))
      job_->peers_.erase(each.id);
  }
}

void WaitLedger::open(std::shared_ptr<JobLedger> job, std::span<const JobRankId> members) {
  entries_.resize(kKept);
  peers_.reserve(members.size());
  job_ = std::move(job);
  const std::scoped_lock lock(job_->lock_);
  for (const JobRankId id : members)
    ++peers_.emplace_back(Peer{id, &job_->peers_[id]}).in_job->teams;
  is_open_ = true;
}

void WaitLedger::add(const Entry& entry, uint64_t weight, bool is_sampled) {
  if (entry.peer < 0 || entry.peer >= std::ssize(peers_)) return;
  entries_[count_++ % kKept] = entry;
  Peer& peer = peers_[entry.peer];
  for (Waited* each : {&peer.waited, &peer.in_job->waited}) {
    each->calls += weight;
    each->nanoseconds += weight * entry.nanoseconds;
  }
  peer.in_job->recent += weight * entry.nanoseconds;
  peer.in_job->evidence += is_sampled ? 1 : kEvidenceOfAWait;
  const uint64_t start = entry.ended - std::min(entry.ended, entry.nanoseconds);
  job_->total_ += weight * job_->latest_[entry.on_gpu ? 1 : 0].add({start, entry.ended});
  ++job_->changes_;
}

void WaitLedger::note(const Label& label, int peer, const TimedWait& wait) {
  const size_t collective = std::ranges::find(kCallNames, label.what) - kCallNames.begin();
  if (!is_open_ || collective == kCallNames.size()) return;
  const std::scoped_lock lock(job_->lock_);
  add({nanoseconds_of(wait.ended),
       static_cast<uint64_t>(std::chrono::nanoseconds(wait.length).count()), label.number,
       static_cast<int16_t>(peer), static_cast<uint8_t>(collective), false},
      1, wait.is_sampled);
}

// A kernel's stores may land in any order, so a look follows each that has found the flag set.
void WaitLedger::collect(DeviceStatus& page, std::span<const int> ranks) {
  using Wait = DeviceStatus::Wait;
  if (!is_open_ || std::atomic_ref(page.has_waits).load() == 0) return;
  const std::scoped_lock lock(job_->lock_);
  uint64_t& flag = page.has_waits;
  if (uint64_t seen = Wait::kLookAgain; !std::atomic_ref(flag).compare_exchange_strong(seen, 0))
    std::atomic_ref(flag).store(Wait::kLookAgain);

  const auto load = [](uint64_t& word) { return std::atomic_ref(word).load(); };
  std::array<std::pair<uint64_t, Wait*>, Wait::kSlots> found;
  size_t count = 0;
  for (Wait& each : page.waits) {
    if (load(each.ended) != 0 && load(each.call) != 0 && load(each.detail) != 0)
      found[count++] = {load(each.ended), &each};
  }
  if (count == 0) return;
  std::sort(found.begin(), found.begin() + count);
  for (const auto& [ended, wait] : std::span(found).first(count)) {
    const auto take = [](uint64_t& word) { return std::atomic_ref(word).exchange(0); };
    const uint64_t call = take(wait->call);
    const auto [seconds, peer, weight] = std::bit_cast<Wait::Detail>(take(wait->detail));
    take(wait->ended);
    if (!ranks.empty() && peer >= std::ssize(ranks)) continue;
    add({ended, static_cast<uint64_t>(seconds * 1e9), call >> 8,
         static_cast<int16_t>(ranks.empty() ? peer : ranks[peer]), static_cast<uint8_t>(call),
         true},
        weight, weight > 1);
  }

  // The two clocks drift apart by less than this, so an old bound gives way at that rate.
  constexpr uint64_t kDrift = 10'000;
  const uint64_t now = nanoseconds_of(Clock::now());
  const auto bound = static_cast<int64_t>(now - found[count - 1].first);
  const auto drifted = static_cast<int64_t>((now - std::exchange(collected_at_, now)) / kDrift);
  gpu_offset_ = gpu_offset_ ? std::min(bound, *gpu_offset_ + drifted) : bound;
}

std::optional<WaitSummary> WaitLedger::summary_if_changed() {
  const std::scoped_lock lock(job_->lock_);
  if (std::exchange(summarized_, job_->changes_) == job_->changes_) return std::nullopt;
  WaitSummary summary{.total = job_->total_};
  for (const Peer& each : peers_) keep_if_long(summary.in_team, each.id, each.waited);
  for (const auto& [id, peer] : job_->peers_) keep_if_long(summary.in_job, id, peer.waited);
  return summary;
}

Waits WaitLedger::waits() {
  const std::scoped_lock lock(job_->lock_);
  Waits all;
  for (const Peer& each : peers_) {
    if (each.waited.calls > 0) all[each.id] = each.waited;
  }
  return all;
}

std::vector<RecordedWait> WaitLedger::recent() {
  if (!is_open_) return {};
  const uint64_t to_calendar =
      nanoseconds_of(std::chrono::system_clock::now()) - nanoseconds_of(Clock::now());
  constexpr uint64_t kReplayed = DeviceStatus::kReplayed;
  std::vector<RecordedWait> waits;
  const std::scoped_lock lock(job_->lock_);
  for (uint64_t index = count_ - std::min(count_, kKept); index < count_; ++index) {
    const Entry& each = entries_[index % kKept];
    waits.push_back({std::string(name_in(kCallNames, each.collective)), each.number % kReplayed,
                     each.number >= kReplayed, each.peer,
                     each.ended + to_calendar + (each.on_gpu ? gpu_offset_.value_or(0) : 0),
                     each.nanoseconds});
  }
  return waits;
}

}  // namespace tutti
