// One rank's end of its team's out-of-band channel: a Unix socket for its host, TCP connections to
// other hosts, and a queue of what each peer has sent. It also tells of failures and finds dead
// ranks. No function waits for a peer, and each takes the one lock, so any thread may call them.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#include "bootstrap/membership.h"
#include "bootstrap/unix_socket.h"
#include "support/clock.h"
#include "support/signal_mask.h"

namespace tutti {

class Network;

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

class OobEndpoint {
 public:
  OobEndpoint(int rank, int size);
  ~OobEndpoint();
  // Once the team has formed: closes the ports that only its meeting needed.
  void end_meeting(Membership& membership);
  void close();

  // For a SubTeam: the numbers by which error messages name its ranks.
  void name_ranks(std::span<const int> names) { names_ = names; }
  int name_of(int rank) const { return names_.empty() ? rank : names_[rank]; }

  // Once it is open.
  int hosts() const { return hosts_; }
  bool is_remote(int rank) const { return peers_[rank].host != peers_[rank_].host; }

  void announce(const Error& failure);
  std::optional<Error> announced_failure();
  // Whether another process has claimed this rank.
  bool has_duplicate();

  // Whether its socket has closed, which one that has yet to come or is cut off has not. Its last
  // data may still be on its way, so across hosts that has to be a while ago.
  bool has_left(int rank, std::chrono::milliseconds ago = std::chrono::seconds(1));
  // Looking for such a rank costs no new connection.
  bool has_spoken(int rank);
  // The ranks whose message on this topic has come, and has not been taken.
  std::vector<int> senders_of(std::string_view topic);
  // On one host: the rank has sent nothing, and has yet to open its socket or has closed it.
  bool is_absent(int rank);

  // While a team forms on one host: tells the rank of this one, if another user runs it. If that
  // rank is waiting too, both fail.
  void look_for_other_user(int rank);

  // For how many seconds the rank's host has not answered; 0 for less than a few. It has to be
  // asked several times a second.
  double silence_of(int rank);
  // The longest outage that has ended in the last so many seconds.
  double outage_within(double seconds);
  // "to which no connection has opened at 10.0.0.2 port 4711 (No route to host)", or so; or empty.
  std::string why_unreachable(int rank);
  // Whether a rank that has left may only have been cut off.
  bool left_in_silence(int rank);
  // Tells the rank, if it ever comes back, that this one has gone on without it.
  void leave_behind(int rank);
  // A rank that has done so to this one.
  std::optional<int> left_behind_by();

  // While a team forms on one host, its ranks have no other way to tell whom they wait for.
  void say_awaited(int rank);
  int awaited_by(int rank);  // -1 unless that is the last that it sent

  // Across hosts, a rank answers queries about itself and the others on its host. An empty answer
  // is not sent.
  void answer_by(std::function<std::string(int rank)> answer);
  void ask_about(int rank);
  // The exit notice: an answer that nobody asked for, and that stays the last.
  void send_exit_notice();
  struct Answer {
    std::string body;
    Clock::time_point at;
    bool is_last = false;
    std::optional<Clock::time_point> owed_since;  // the rank itself has left a query open
  };
  Answer answer_about(int rank);

  // Across hosts, as the flight recorder's on one. The second gives 0 if none has come.
  void complain_to(int rank, uint32_t complaint);
  uint32_t take_complaint() { return complaint_.exchange(0); }

  // For a wait on kMaster: where that is, and what stands in the way.
  std::string describe_master();
  // The same for kBootstrap. It is set before the team's first step.
  std::function<std::string()> describe_bootstrap = [] { return "the bootstrap's allgather"; };

 protected:
  // The steps of opening. The first two are for a team that may span hosts.
  void open_network(const Membership& membership);
  void set_addresses(const Membership& membership);
  void open_unix_socket(uint64_t key);
  void set_master_text(std::string text);
  template <class Use>
  void with_network(Use use) {
    const std::scoped_lock lock(mutex_);
    use(*network_);
  }

  // A packet is a header, the step's name and the body. `number` is the gather's, or 0.
  std::string pack(std::string_view step, const OobMessage& message, uint32_t number = 0) const;
  bool try_send_on_host(int peer, const std::string& packet, const Descriptor& descriptor);
  void send_by_network(int peer, const std::string& packet);
  bool has_flushed(int peer);
  // Takes a message that is no part of a gather.
  bool try_take(int peer, std::string_view topic, OobMessage& theirs);

  // Returns the new gather's number.
  uint32_t begin_gather();
  // Whether the peer's part of the gather has come, which `take_part` then gives.
  bool has_part(int peer);
  // The same on one host, where `packet` goes to all, and has to have reached that peer too.
  bool has_exchanged(int peer, const std::string& packet, const Descriptor& descriptor);
  OobMessage take_part(int peer, std::string_view step);

  const int rank_;
  const int size_;

 private:
  // A packet's status, beside 0 for a step that went well and an error's for its announcement.
  enum Kind { kStepFailed = 1, kQuery, kAnswer, kExitNotice, kAwaits, kLeftBehind, kComplaint };

  struct Received {
    std::string step;
    OobMessage message;
  };
  struct PeerState {
    std::deque<Received> parts;  // of gathers
    std::vector<Received> others;
    uint32_t heard = 0;  // the number of its latest gather
    uint64_t host = 0;
    int awaits = -1;
    bool spoke = false;
    bool owed = false;  // this gather's packet has yet to reach it
    Answer answer;
  };

  std::string pack(int status, uint32_t number, std::string_view body = "",
                   std::string_view step = "") const;
  // Under the lock.
  void poll();
  void on_packet(const std::string& packet, Descriptor descriptor, bool by_network);
  void on_other_user(int rank);
  void on_failure(const Error& failure, const std::string& packet);
  void on_query_or_answer(int kind, int from, uint32_t about, std::string body);

  std::span<const int> names_;
  std::atomic<int> hosts_ = 1;
  std::atomic<uint32_t> complaint_ = 0;
  SignalSafeMutex mutex_;  // guards the rest; an atexit handler takes it for the exit notice
  std::optional<UnixSocket> unix_socket_;
  std::unique_ptr<Network> network_;
  std::vector<PeerState> peers_;
  uint32_t gathers_ = 0;
  std::optional<Error> announced_;
  bool has_duplicate_ = false;
  std::function<std::string(int)> answer_;
  std::string master_text_;
  std::optional<int> left_behind_by_;
  Clock::time_point next_look_for_user_;
};

}  // namespace tutti
