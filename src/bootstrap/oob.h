// How a team's ranks talk outside its transports: to set those up, and to find and tell of a
// failure.
#pragma once

#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "bootstrap/membership.h"
#include "bootstrap/network.h"
#include "bootstrap/unix_socket.h"
#include "support/error.h"
#include "support/signal_mask.h"
#include "support/task.h"

namespace tutti {

// One rank's part in a step of set-up.
struct OobMessage {
  std::string body;
  Descriptor descriptor;
  bool failed = false;  // then `body` says why

  template <class T>
  static OobMessage of(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    return {std::string(reinterpret_cast<const char*>(&value), sizeof value)};
  }

  // The value that `body` begins with.
  template <class T>
  T as() const {
    if (body.size() < sizeof(T)) fail(TUTTI_ERROR_MISMATCH, "a peer sent a damaged message");
    T value;
    std::memcpy(&value, body.data(), sizeof value);
    return value;
  }

  const Descriptor& received_descriptor() const {
    if (descriptor) return descriptor;
    fail(TUTTI_ERROR_SYSTEM, "cannot receive a peer's memory: too many open files (ulimit -n)");
  }
};

// Does a local step of set-up. A failure becomes the message, so that all ranks learn of it.
template <class Step>
OobMessage attempt(Step step) {
  try {
    if constexpr (std::is_void_v<decltype(step())>) {
      step();
      return {};
    } else {
      return step();
    }
  } catch (const std::exception& error) {
    return {.body = error.what(), .failed = true};
  }
}

// A step of set-up failed on some rank. All ranks throw it together, so the team can go on.
class SetUpFailed : public std::runtime_error {
  using runtime_error::runtime_error;
};

// As Oob::gather, among any ranks.
using Gather = std::function<Task(std::string_view step, const OobMessage& mine,
                                  std::vector<OobMessage>& all)>;

class Oob {
 public:
  Oob(int rank, int size) : rank_(rank), size_(size), peers_(size) {}

  // Completes `membership`, which has its key and has to outlive `close`.
  Task open(Membership& membership, const std::string& interface);
  void close();

  // For a SubTeam: the numbers by which reasons name its ranks.
  void name_ranks(std::span<const int> names) { names_ = names; }

  // Once it is open.
  int hosts() const { return hosts_; }
  bool is_remote(int rank) const { return peers_[rank].remote; }

  // Fills `all` by rank; this rank's entry has no descriptor. Across hosts, none has. One at a
  // time. Throws SetUpFailed.
  Task gather(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all);
  Task agree(std::string_view step, const OobMessage& mine);

  // The same between two ranks. Swaps on different topics, or with different peers, may be under
  // way together and beside a gather.
  Task swap(int peer, std::string_view topic, const OobMessage& mine, OobMessage& theirs);
  // One way, so that a rank that is stopped holds up no other. `give` stays within a host.
  Task give(int peer, std::string_view topic, const OobMessage& mine);
  Task accept(int peer, std::string_view topic, OobMessage& theirs);

  // The rest work on any thread, also during a gather.
  void announce(const Error& failure);
  std::optional<Error> announced_failure();
  // Whether another process has claimed this rank.
  bool has_rival();

  enum class Presence { there, gone, silent };
  // One that has yet to come counts as there.
  Presence presence_of(int rank);
  bool has_left(int rank) { return presence_of(rank) != Presence::there; }
  // Looking for such a rank costs no new connection.
  bool has_spoken(int rank);
  // On one host: the rank has said nothing, and has yet to open its socket or has closed it.
  bool is_absent(int rank);

  // While a team forms on one host, its ranks have no other way to tell whom they wait for.
  void say_awaited(int rank);
  int awaited_by(int rank);  // -1 unless that is the last that it said

  // Across hosts, a rank answers questions about itself and the others on its host. An empty
  // answer is not sent.
  void answer_by(std::function<std::string(int rank)> answer);
  void ask_about(int rank);
  // An answer that nobody asked for, and that stays the last.
  void say_farewell();
  struct Answer {
    std::string body;
    std::chrono::steady_clock::time_point at;
    bool is_last = false;
    // Since when the rank itself has left a question open.
    std::optional<std::chrono::steady_clock::time_point> owed_since;
  };
  Answer answer_about(int rank);

  // For a wait on kMaster: where that is, and what stands in the way.
  std::string describe_master();

 private:
  // A message's status, beside 0 for a step that went well and an error's for its announcement.
  enum Kind { kStepFailed = 1, kQuestion, kAnswer, kFarewell, kAwaits };

  struct Received {
    std::string step;
    OobMessage oob_message;
  };
  struct Peer {
    std::deque<Received> received;
    std::vector<Received> swapped;
    uint32_t heard = 0;  // the number of its latest gather
    uint64_t host = 0;
    int awaits = -1;
    bool remote = false;
    bool spoke = false;
    bool owed = false;  // this gather's message has yet to reach it
    Answer answer;
  };

  std::string pack(int status, uint32_t number, std::string_view step, std::string_view body) const;
  bool swapped_with(int peer, std::string_view topic, const OobMessage*& unsent,
                    OobMessage& theirs);
  bool take_swapped(int peer, std::string_view topic, OobMessage& theirs);
  uint32_t next_gather();
  Task gather_on_host(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all);
  bool exchanged_with(int rank, std::string_view message, const Descriptor& descriptor);
  OobMessage take(int rank, std::string_view step);
  void read_mail();
  void file(const std::string& message, Descriptor descriptor, bool by_network);
  void file_inquiry(int kind, int from, uint32_t about, std::string body);

  Task meet_at_master(Membership& membership, PeerAddress own);
  bool has_addresses(const PeerAddress& own, OobMessage& all);
  void count_hosts(std::span<const PeerAddress> addresses);
  Task gather_across(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all);
  void send_across(int rank, std::string_view message);
  bool has_flushed(int rank);

  int rank_;
  int size_;
  std::span<const int> names_;
  SignalSafeMutex mutex_;  // an exit takes it to say farewell
  std::optional<UnixSocket> unix_socket_;
  std::vector<Peer> peers_;
  uint32_t gathers_ = 0;
  std::optional<Error> announced_;
  bool has_rival_ = false;

  std::optional<Network> network_;
  std::atomic<int> hosts_ = 1;
  std::function<std::string(int)> answer_;
  std::string master_;
  std::optional<std::chrono::steady_clock::time_point> called_at_;
  std::string last_call_ = "no answer";
};

}  // namespace tutti
