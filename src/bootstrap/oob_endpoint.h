// One rank's end of its team's out-of-band channel: a Unix socket for its host, TCP connections to
// other hosts, and a queue of what each peer has sent. It also tells of failures and finds dead
// ranks. No function waits for a peer, and each takes the one lock, so any thread may call them.
#pragma once

#include <atomic>
#include <cstring>

#include "bootstrap/network.h"
#include "bootstrap/unix_socket.h"
#include "support/signal_mask.h"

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

class OobEndpoint {
 public:
  OobEndpoint(int rank, int size) : rank_(rank), size_(size), peers_(size) {}
  void close();

  // Once it is open.
  int hosts() const { return hosts_; }
  bool is_remote(int rank) const { return peers_[rank].host != peers_[rank_].host; }

  void announce(const Error& failure);
  std::optional<Error> announced_failure();
  // Whether another process has claimed this rank.
  bool has_duplicate();

  enum class Presence { there, gone, silent };
  // One that has yet to come counts as there.
  Presence presence_of(int rank);
  bool has_left(int rank) { return presence_of(rank) != Presence::there; }
  // Looking for such a rank costs no new connection.
  bool has_spoken(int rank);
  // The ranks whose message on this topic has come, and has not been taken.
  std::vector<int> senders_of(std::string_view topic);
  // On one host: the rank has sent nothing, and has yet to open its socket or has closed it.
  bool is_absent(int rank);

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

  // For a wait on kMaster: where that is, and what stands in the way.
  std::string describe_master();
  // The same for kBootstrap. It is set before the team's first step.
  std::function<std::string()> describe_bootstrap = [] { return "the bootstrap's allgather"; };

 protected:
  // The steps of opening. The first two are for a team that may span hosts.
  void open_network(const Membership& membership);
  void set_hosts(std::span<const PeerAddress> addresses);
  void open_unix_socket(uint64_t key);
  // Sends rank 0 the packet, and does so again on a new connection if the last one has ended.
  void call_master(const std::string& packet);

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
  enum Kind { kStepFailed = 1, kQuery, kAnswer, kExitNotice, kAwaits };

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
  void on_failure(const Error& failure, const std::string& packet);
  void on_query_or_answer(int kind, int from, uint32_t about, std::string body);

  std::atomic<int> hosts_ = 1;
  SignalSafeMutex mutex_;  // guards the rest; an atexit handler takes it for the exit notice
  std::optional<UnixSocket> unix_socket_;
  std::optional<Network> network_;
  std::vector<PeerState> peers_;
  uint32_t gathers_ = 0;
  std::optional<Error> announced_;
  bool has_duplicate_ = false;
  std::function<std::string(int)> answer_;
  std::string master_;
  std::optional<Clock::time_point> called_at_;
  std::string last_call_ = "no answer";
};

}  // namespace tutti
