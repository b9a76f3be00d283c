// Each rank's last calls, published with plain stores in memory that its host's ranks share. So
// they can be read while the rank is stopped, and after it has died.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bootstrap/oob.h"
#include "core/ops/signature.h"
#include "record/waits.h"
#include "support/arithmetic.h"
#include "support/os.h"

namespace tutti {

// The ranks that one has waited for longest, in this team and in all of its teams.
struct WaitSummary {
  struct Entry {
    JobRankId id;
    uint64_t calls;
    uint64_t nanoseconds;
  };
  using Entries = std::array<Entry, 16>;

  uint64_t total;  // as in JobRankWaits
  Entries in_team;
  Entries in_job;
};

// One rank's part of the flight recorder, or a copy of it.
struct RankRecord {
  static constexpr uint64_t kKept = 128;
  enum State : uint64_t { kAbsent, kPresent, kLeft, kExited };

  uint64_t state;
  uint64_t first;       // in a copy: the oldest call that it holds
  uint64_t last;        // stored after its call
  uint64_t uncounted;   // the number that was next at its first capture, or 0
  uint64_t message;     // its latest, or 0 if a call came after
  uint64_t awaits;      // whom it waits for
  uint64_t waited_at;   // when it last looked; in a copy, 0 unless that was just now
  uint64_t in_message;  // whether that wait is a message's
  SignatureWords calls[kKept];

  uint64_t complaint;        // the latest that a peer has left here, or 0
  uint64_t summary_changes;  // odd while that is being written, also in a copy
  WaitSummary summary;
  uint64_t padding[5];  // not alignas, which a coroutine's frame ignores

  // Its `protocol` is the kind of memory: host, CUDA, or `detect` where ranks may mix them.
  Signature call(uint64_t number) const { return std::bit_cast<Signature>(calls[number % kKept]); }
  // Replays are not counted, so after a capture ranks may number the same call differently.
  bool counts(uint64_t number) const { return uncounted == 0 || number < uncounted; }
  // "recv from rank 1 with tag 3", or "".
  std::string describe_message() const;
};
static_assert(sizeof(RankRecord) % kCacheLine == 0);
static_assert(offsetof(RankRecord, complaint) % kCacheLine == 0);

class FlightRecorder {
 public:
  FlightRecorder(int rank, int size) : rank_(rank), size_(size), own_warnings_(size + 2) {}

  // Ranks on other hosts read it by asking.
  void answer_for(Oob& oob);
  // Collective, as the team forms. A host that has no memory for it does without. `owner` stands
  // for this rank in its other teams.
  Task share(Oob& oob, JobRankId owner);

  // For the one thread that is issuing calls.
  void note_call(uint64_t number, const SignatureWords& signature) {
    RankRecord& record = mine();
    store(record.calls[number % RankRecord::kKept], signature);
    store(record.message, 0);
    store(record.last, number);
  }
  void note_capture();

  // The rest work on any thread.
  void note_message(bool sends, int peer, int32_t tag);
  void note_wait(int peer, bool in_message = false);
  void note_leaving(RankRecord::State how);
  // One thread at a time.
  void note_summary(const WaitSummary& summary);
  // For a rank on this host.
  void complain_to(int rank, uint32_t complaint);
  uint32_t take_complaint();

  // Nothing for a rank on another host, or one that has not shared its part.
  std::optional<RankRecord> read(int rank);
  // For a copy that came from a peer.
  static std::optional<RankRecord> read(std::string_view bytes);

  // False where a rank on this host may leave without a trace here.
  bool sees_all_leave() const { return !has_gaps_; }
  // "node-b, pid 811"; empty until the team has formed.
  std::string_view place_of(int rank) const;
  // The same on all ranks, and no other team's; 0 until the team has formed.
  uint64_t id() const { return placed_ ? id_ : 0; }
  // Once the team has formed. By rank.
  std::span<const JobRankId> ids() const { return ids_; }
  JobRankId own_id() const { return ids_[rank_]; }
  // True for the first on this host to warn of `rank`, which may be none, at so high a `mark`.
  bool claims_warning(int rank, uint64_t mark);
  // True for the first on this host in a minute to warn of an outage.
  bool claims_outage_warning();

 private:
  // Releasing is free on x86, and lets a reader tell which calls may have been overwritten.
  static void store(uint64_t& word, uint64_t value) {
    std::atomic_ref(word).store(value, std::memory_order_release);
  }
  static void store(SignatureWords& words, const SignatureWords& values) {
    for (size_t i = 0; i < words.size(); ++i) store(words[i], values[i]);
  }
  RankRecord& mine() { return *mine_.load(std::memory_order_acquire); }
  RankRecord* record_of(int rank);
  uint64_t& warning_word(int index);
  Task open_segment(Oob& oob);

  int rank_;
  int size_;
  RankRecord own_{.state = RankRecord::kPresent};
  std::vector<uint64_t> own_warnings_;
  std::atomic<RankRecord*> mine_ = &own_;

  // A record for each rank on this host, then a word of warnings for each of the team, for none,
  // and for outages.
  Mapping segment_;
  std::vector<int> neighbours_;
  std::atomic<bool> shared_ = false;
  std::atomic<bool> has_gaps_ = false;

  std::vector<std::string> places_;
  std::vector<JobRankId> ids_;
  uint64_t id_ = 0;
  std::atomic<bool> placed_ = false;
};

}  // namespace tutti
