#include "core/journal.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "topo/topology.h"

namespace tutti {
namespace {

struct Entrance {
  uint64_t id;
  int32_t pid;
  uint32_t shares;
  char host[64];
};

struct MessageWord {
  int32_t tag;  // -1 for several
  int16_t peer;
  int16_t way;  // 1 to send, 2 to receive
};

uint64_t load_word(uint64_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }

uint64_t milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

// Its owner may be writing, and is not trusted to keep the numbers in bounds.
void bound_calls(Diary& diary, uint64_t overwritten) {
  diary.last = std::min<uint64_t>(diary.last, INT64_MAX);
  const uint64_t oldest = diary.last - std::min(diary.last, Diary::kKept) + 1;
  diary.first = std::clamp(overwritten + 1, oldest, diary.last + 1);
}

}  // namespace

std::string Diary::describe_message() const {
  if (message == 0) return "";
  const auto [tag, peer, way] = std::bit_cast<MessageWord>(message);
  return fmt::format("{} rank {}{}", way == 1 ? "send to" : "recv from", peer,
                     tag >= 0 ? fmt::format(" with tag {}", tag) : "");
}

void Journal::answer_for(Control& control) {
  control.answer_by([this](int rank) {
    const std::optional<Diary> diary = read(rank);
    return diary ? Parcel::of(*diary).body : "";
  });
}

// The first rank of each host makes it.
Task Journal::map_board(Control& control) {
  for (int rank = 0; rank < size_; ++rank) {
    if (!control.is_remote(rank)) neighbours_.push_back(rank);
  }
  if (neighbours_.size() == 1) co_return;
  const size_t bytes = neighbours_.size() * sizeof(Diary) + own_warnings_.size() * sizeof(uint64_t);
  Parcel parcel;
  if (rank_ == neighbours_[0]) {
    attempt([&] { parcel.descriptor = create_segment(bytes); });
    for (size_t i = 1; i < neighbours_.size(); ++i) {
      co_await control.give(neighbours_[i], "the journal", parcel);
    }
  } else {
    co_await control.accept(neighbours_[0], "the journal", parcel);
  }
  attempt([&] { board_ = map_segment(parcel.received_descriptor(), bytes); });
  if (!board_) co_return;

  Diary& diary = reinterpret_cast<Diary*>(
      board_.get())[std::ranges::find(neighbours_, rank_) - neighbours_.begin()];
  const Diary so_far = *read(rank_);
  for (uint64_t number = so_far.first; number <= so_far.last; ++number) {
    store(diary.calls[number % Diary::kKept], so_far.calls[number % Diary::kKept]);
  }
  store(diary.last, so_far.last);
  store(diary.message, so_far.message);
  store(diary.state, Diary::kPresent);
  mine_ = &diary;
  shared_ = true;
}

// No rank ends its forming, and so none leaves, before all can see that it has.
Task Journal::share(Control& control) {
  co_await map_board(control);
  if (!shared_ && neighbours_.size() > 1) has_gaps_ = true;
  Entrance entrance{.id = random_word(), .pid = getpid(), .shares = shared_};
  host_name().copy(entrance.host, sizeof entrance.host);
  const Parcel mine = Parcel::of(entrance);
  std::vector<Parcel> all;
  co_await control.gather("the journal", mine, all);
  for (const Parcel& each : all) {
    const auto [id, pid, shares, host] = each.as<Entrance>();
    if (shares == 0 && !control.is_remote(static_cast<int>(places_.size()))) has_gaps_ = true;
    if (places_.empty()) id_ = id;
    places_.push_back(
        fmt::format("{}, pid {}", std::string_view(host, strnlen(host, sizeof host)), pid));
  }
  placed_ = true;
}

void Journal::note_capture() {
  Diary& diary = mine();
  if (load_word(diary.uncounted) == 0) store(diary.uncounted, load_word(diary.last) + 1);
}

void Journal::note_message(bool sends, int peer, int32_t tag) {
  const MessageWord word{tag, static_cast<int16_t>(peer), static_cast<int16_t>(sends ? 1 : 2)};
  store(mine().message, std::bit_cast<uint64_t>(word));
}

void Journal::note_leaving(Diary::State how) {
  uint64_t present = Diary::kPresent;
  std::atomic_ref(mine().state).compare_exchange_strong(present, how);
}

// A rank that is busy with its own work waits for nobody.
void Journal::note_wait(int peer, bool in_message) {
  store(mine().awaits, peer);
  store(mine().in_message, in_message ? 1 : 0);
  store(mine().waited_at, peer == kOwnWork ? 0 : milliseconds_now());
}

std::optional<Diary> Journal::read(int rank) {
  constexpr uint64_t kJustNow = 400;
  Diary* from = &mine();
  if (rank != rank_) {
    if (!shared_) return std::nullopt;
    const auto found = std::ranges::lower_bound(neighbours_, rank);
    if (found == neighbours_.end() || *found != rank) return std::nullopt;
    from = reinterpret_cast<Diary*>(board_.get()) + (found - neighbours_.begin());
  }
  Diary copy{.state = load_word(from->state), .last = load_word(from->last)};
  if (copy.state == Diary::kAbsent) return std::nullopt;
  for (uint64_t slot = 0; slot < Diary::kKept; ++slot) {
    std::ranges::transform(from->calls[slot], copy.calls[slot].begin(), load_word);
  }
  const uint64_t next = load_word(from->last) + 1;
  bound_calls(copy, next - std::min(next, Diary::kKept));
  copy.uncounted = load_word(from->uncounted);
  copy.message = load_word(from->message);
  copy.awaits = load_word(from->awaits);
  copy.in_message = load_word(from->in_message);
  copy.waited_at = load_word(from->waited_at);
  if (copy.waited_at + kJustNow < milliseconds_now()) copy.waited_at = 0;
  return copy;
}

std::optional<Diary> Journal::read(std::string_view bytes) {
  if (bytes.size() != sizeof(Diary)) return std::nullopt;
  auto copy = Parcel{std::string(bytes)}.as<Diary>();
  bound_calls(copy, copy.first - 1);
  return copy;
}

std::string_view Journal::place_of(int rank) const {
  return placed_ ? std::string_view(places_[rank]) : "";
}

bool Journal::claims_warning(int rank, uint64_t mark) {
  uint64_t* const words =
      shared_ ? reinterpret_cast<uint64_t*>(board_.get() + neighbours_.size() * sizeof(Diary))
              : own_warnings_.data();
  const std::atomic_ref word(words[rank >= 0 ? rank : size_]);
  // Waits that have no number, as of messages and replays, share one warning.
  constexpr uint64_t kUnnumbered = uint64_t{1} << 63;
  if (mark == 0) return (word.fetch_or(kUnnumbered) & kUnnumbered) == 0;
  for (uint64_t seen = word.load(); (seen & ~kUnnumbered) < mark;) {
    if (word.compare_exchange_weak(seen, mark | (seen & kUnnumbered))) return true;
  }
  return false;
}

}  // namespace tutti
