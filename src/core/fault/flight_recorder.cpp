#include "core/fault/flight_recorder.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "topo/topology.h"

namespace tutti {
namespace {

struct Entrance {
  uint64_t id;
  JobRankId owner;
  int32_t pid;
  uint32_t shares;
  char host[64];
};

struct MessageWord {
  int32_t tag;  // -1 for several
  int16_t peer;
  int16_t direction;  // 1 to send, 2 to receive
};

uint64_t load_word(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

uint64_t milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

using SummaryWords = std::array<uint64_t, sizeof(WaitSummary) / sizeof(uint64_t)>;
uint64_t* words_of(WaitSummary& summary) { return reinterpret_cast<uint64_t*>(&summary); }

// Its owner may have been stopped in the middle of a change.
void copy_summary(RankRecord& from, RankRecord& copy) {
  for (int tries = 0; tries < 100; ++tries) {
    copy.summary_changes = load_word(from.summary_changes);
    SummaryWords words{};
    for (size_t i = 0; i < words.size(); ++i) words[i] = load_word(words_of(from.summary)[i]);
    copy.summary = std::bit_cast<WaitSummary>(words);
    if (copy.summary_changes % 2 == 0 && load_word(from.summary_changes) == copy.summary_changes)
      return;
  }
  copy.summary_changes = 1;
}

// Its owner may be writing, and is not trusted to keep the numbers in bounds.
void bound_calls(RankRecord& record, uint64_t overwritten) {
  record.last = std::min<uint64_t>(record.last, INT64_MAX);
  const uint64_t oldest = record.last - std::min(record.last, RankRecord::kKept) + 1;
  record.first = std::clamp(overwritten + 1, oldest, record.last + 1);
}

}  // namespace

std::string RankRecord::describe_message() const {
  if (message == 0) return "";
  const auto [tag, peer, direction] = std::bit_cast<MessageWord>(message);
  return fmt::format("{} rank {}{}", direction == 1 ? "send to" : "recv from", peer,
                     tag >= 0 ? fmt::format(" with tag {}", tag) : "");
}

void FlightRecorder::answer_for(Oob& oob) {
  oob.answer_by([this](int rank) {
    const std::optional<RankRecord> record = read(rank);
    return record ? OobMessage::of(*record).body : "";
  });
}

// The first rank of each host makes it.
Task FlightRecorder::open_segment(Oob& oob) {
  for (int rank = 0; rank < size_; ++rank) {
    if (!oob.is_remote(rank)) neighbours_.push_back(rank);
  }
  if (neighbours_.size() == 1) co_return;
  const size_t bytes =
      neighbours_.size() * sizeof(RankRecord) + own_warnings_.size() * sizeof(uint64_t);
  OobMessage oob_message;
  if (rank_ == neighbours_[0]) {
    attempt([&] { oob_message.descriptor = create_segment(bytes); });
    for (size_t i = 1; i < neighbours_.size(); ++i) {
      co_await oob.give(neighbours_[i], "the flight recorder", oob_message);
    }
  } else {
    co_await oob.accept(neighbours_[0], "the flight recorder", oob_message);
  }
  attempt([&] { segment_ = map_segment(oob_message.received_descriptor(), bytes); });
  if (!segment_) co_return;

  RankRecord& record = reinterpret_cast<RankRecord*>(
      segment_.get())[std::ranges::find(neighbours_, rank_) - neighbours_.begin()];
  const RankRecord so_far = *read(rank_);
  for (uint64_t number = so_far.first; number <= so_far.last; ++number) {
    store(record.calls[number % RankRecord::kKept], so_far.calls[number % RankRecord::kKept]);
  }
  store(record.last, so_far.last);
  store(record.message, so_far.message);
  store(record.state, RankRecord::kPresent);
  mine_ = &record;
  shared_ = true;
}

// No rank ends its forming, and so none leaves, before all can see that it has.
Task FlightRecorder::share(Oob& oob, JobRankId owner) {
  co_await open_segment(oob);
  if (!shared_ && neighbours_.size() > 1) has_gaps_ = true;
  Entrance entrance{.id = random_word(), .owner = owner, .pid = getpid(), .shares = shared_};
  host_name().copy(entrance.host, sizeof entrance.host);
  const OobMessage mine = OobMessage::of(entrance);
  std::vector<OobMessage> all;
  co_await oob.gather("the flight recorder", mine, all);
  std::map<JobRankId, int> owned;
  for (const OobMessage& each : all) ++owned[each.as<Entrance>().owner];
  for (const OobMessage& each : all) {
    const auto [id, its_owner, pid, shares, host] = each.as<Entrance>();
    if (shares == 0 && !oob.is_remote(static_cast<int>(places_.size()))) has_gaps_ = true;
    if (places_.empty()) id_ = id;
    // Threads that nothing tells apart are not known again in another team.
    ids_.push_back(owned[its_owner] == 1 ? its_owner : id);
    places_.push_back(
        fmt::format("{}, pid {}", std::string_view(host, strnlen(host, sizeof host)), pid));
  }
  placed_ = true;
}

void FlightRecorder::note_capture() {
  RankRecord& record = mine();
  if (load_word(record.uncounted) == 0) store(record.uncounted, load_word(record.last) + 1);
}

void FlightRecorder::note_message(bool sends, int peer, int32_t tag) {
  const MessageWord word{tag, static_cast<int16_t>(peer), static_cast<int16_t>(sends ? 1 : 2)};
  store(mine().message, std::bit_cast<uint64_t>(word));
}

void FlightRecorder::note_leaving(RankRecord::State how) {
  uint64_t present = RankRecord::kPresent;
  std::atomic_ref(mine().state).compare_exchange_strong(present, how);
}

// A rank that is busy with its own work waits for nobody.
void FlightRecorder::note_wait(int peer, bool in_message) {
  store(mine().awaits, peer);
  store(mine().in_message, in_message ? 1 : 0);
  store(mine().waited_at, peer == kOwnWork ? 0 : milliseconds_now());
}

void FlightRecorder::note_summary(const WaitSummary& summary) {
  RankRecord& record = mine();
  const uint64_t changes = load_word(record.summary_changes);
  store(record.summary_changes, changes + 1);
  const auto words = std::bit_cast<SummaryWords>(summary);
  for (size_t i = 0; i < words.size(); ++i) store(words_of(record.summary)[i], words[i]);
  store(record.summary_changes, changes + 2);
}

void FlightRecorder::complain_to(int rank, uint32_t complaint) {
  if (RankRecord* const record = record_of(rank)) store(record->complaint, complaint);
}

uint32_t FlightRecorder::take_complaint() {
  return static_cast<uint32_t>(std::atomic_ref(mine().complaint).exchange(0));
}

RankRecord* FlightRecorder::record_of(int rank) {
  if (rank == rank_) return &mine();
  if (!shared_) return nullptr;
  const auto found = std::ranges::lower_bound(neighbours_, rank);
  if (found == neighbours_.end() || *found != rank) return nullptr;
  return reinterpret_cast<RankRecord*>(segment_.get()) + (found - neighbours_.begin());
}

std::optional<RankRecord> FlightRecorder::read(int rank) {
  constexpr uint64_t kJustNow = 400;
  RankRecord* const from = record_of(rank);
  if (!from) return std::nullopt;
  RankRecord copy{.state = load_word(from->state), .last = load_word(from->last)};
  if (copy.state == RankRecord::kAbsent) return std::nullopt;
  for (uint64_t slot = 0; slot < RankRecord::kKept; ++slot) {
    std::ranges::transform(from->calls[slot], copy.calls[slot].begin(), load_word);
  }
  const uint64_t next = load_word(from->last) + 1;
  bound_calls(copy, next - std::min(next, RankRecord::kKept));
  copy.uncounted = load_word(from->uncounted);
  copy.message = load_word(from->message);
  copy.awaits = load_word(from->awaits);
  copy.in_message = load_word(from->in_message);
  copy.waited_at = load_word(from->waited_at);
  if (copy.waited_at + kJustNow < milliseconds_now()) copy.waited_at = 0;
  copy_summary(*from, copy);
  return copy;
}

std::optional<RankRecord> FlightRecorder::read(std::string_view bytes) {
  if (bytes.size() != sizeof(RankRecord)) return std::nullopt;
  auto copy = OobMessage{std::string(bytes)}.as<RankRecord>();
  bound_calls(copy, copy.first - 1);
  return copy;
}

std::string_view FlightRecorder::place_of(int rank) const {
  return placed_ ? std::string_view(places_[rank]) : "";
}

uint64_t& FlightRecorder::warning_word(int index) {
  if (!shared_) return own_warnings_[index];
  return reinterpret_cast<uint64_t*>(segment_.get() +
                                     neighbours_.size() * sizeof(RankRecord))[index];
}

bool FlightRecorder::claims_outage_warning() {
  const std::atomic_ref next(warning_word(size_ + 1));
  const uint64_t now = milliseconds_now();
  uint64_t seen = next.load();
  return now >= seen && next.compare_exchange_strong(seen, now + 60'000);
}

bool FlightRecorder::claims_warning(int rank, uint64_t mark) {
  const std::atomic_ref word(warning_word(rank >= 0 ? rank : size_));
  // Waits that have no number, as of messages and replays, share one warning.
  constexpr uint64_t kUnnumbered = uint64_t{1} << 63;
  if (mark == 0) return (word.fetch_or(kUnnumbered) & kUnnumbered) == 0;
  for (uint64_t seen = word.load(); (seen & ~kUnnumbered) < mark;) {
    if (word.compare_exchange_weak(seen, mark | (seen & kUnnumbered))) return true;
  }
  return false;
}

}  // namespace tutti
