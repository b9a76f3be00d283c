// What a rank that has waited a while finds out about its peers. Works on any thread.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "bootstrap/oob.h"
#include "core/fault/flight_recorder.h"
#include "record/record_file.h"
#include "support/clock.h"
#include "support/stop_log.h"

namespace tutti {

// In all of these, `number` is that of the collective that waits, or 0 where it has none.
class HangReport {
 public:
  HangReport(int rank, int size, Oob& oob, FlightRecorder& recorder, StopLog& stops)
      : rank_(rank), size_(size), oob_(oob), recorder_(recorder), stops_(stops), peers_(size) {}

  // A rank without which the collective cannot end, or that has died.
  std::optional<int> find_lost(int awaited, uint64_t number);
  // Throws TUTTI_ERROR_MISMATCH where a peer's calls differ from this rank's.
  void compare_calls(std::string_view team);
  // The rank that holds up a collective or message which waits for `peer`; or else `peer`, which
  // may be none.
  int find_late(int peer, uint64_t number, bool for_message);

  // For a rank on another host, its latest answer.
  std::optional<RankRecord> record_of(int rank, bool even_stale);
  // Also keeps what is known of a rank on another host up to date.
  std::optional<RankRecord> ask_after(int rank);

  // "rank 1 (node-b, pid 811), which has died"
  std::string describe_lost(int rank);
  // "rank 1 (node-b, pid 811), whose host has not answered for 4 s"
  std::string describe_silent(int rank);
  // "rank 5 (node-b, pid 811), whose last call was 1041 (allgather)"
  std::string describe_late(int rank);

  void suspect(int rank) { blamed_ = rank; }
  // This rank's calls, and those of the rank that it suspected, described or differed from last.
  std::vector<RecordedRank> evidence();

 private:
  struct PeerQuery {
    Clock::time_point asked_at;
    std::optional<Clock::time_point> gone_since;
  };

  // Where the waits lead from some rank on.
  struct WaitChain {
    int idle = -1;  // the rank at its end, which waits for nobody
    bool is_circle = false;
    int first_in_message = -1;  // of the ranks on it
  };

  WaitChain follow_waits(int first);
  bool is_lost(int rank, int awaited, uint64_t number);
  bool is_mute(int rank);
  int find_idle(uint64_t number);
  std::string blame(int rank);

  int rank_;
  int size_;
  Oob& oob_;
  FlightRecorder& recorder_;
  StopLog& stops_;
  std::mutex mutex_;  // for `peers_`
  std::vector<PeerQuery> peers_;
  std::atomic<int> blamed_ = -1;
};

}  // namespace tutti
