#include "bootstrap/oob_endpoint.h"

#include <algorithm>
#include <set>

#include "bootstrap/network.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

struct PacketHeader {
  uint32_t magic = 0x74757474;
  int32_t from = 0;
  int32_t size = 0;
  int32_t status = 0;
  uint32_t step_bytes = 0;
  uint32_t number = 0;  // of the gather, 0 outside one, or the rank that it is about
};

// No sound peer is so many steps or topics ahead.
constexpr size_t kMaxQueued = 64;

// What each rank would find by itself keeps its status, as its announcement may come first. A
// rank's own failure is, to the others, the loss of a peer.
tutti_status_t status_for_peers(int32_t announced) {
  for (const auto shared : {TUTTI_ERROR_TIMEOUT, TUTTI_ERROR_MISMATCH, TUTTI_ERROR_SETTING}) {
    if (announced == shared) return shared;
  }
  return TUTTI_ERROR_PEER;
}

}  // namespace

OobEndpoint::OobEndpoint(int rank, int size) : rank_(rank), size_(size), peers_(size) {}
OobEndpoint::~OobEndpoint() = default;

void OobEndpoint::open_network(const Membership& membership) {
  const std::scoped_lock lock(mutex_);
  network_ = std::make_unique<Network>(membership, [this](int rank) {
    if (rank < size_) return pack(TUTTI_ERROR_MISMATCH, 0, claimed_twice(rank).what());
    constexpr auto kTooLate =
        "a team of {} ranks has formed without rank {}; give each job its own MASTER_PORT";
    return pack(TUTTI_ERROR_MISMATCH, 0, fmt::format(kTooLate, size_, rank));
  });
}

void OobEndpoint::set_addresses(const Membership& membership) {
  const std::scoped_lock lock(mutex_);
  network_->update(membership);
  std::set<uint64_t> hosts;
  for (int rank = 0; rank < size_; ++rank)
    hosts.insert(peers_[rank].host = membership.addresses[rank].host);
  hosts_ = static_cast<int>(hosts.size());
}

void OobEndpoint::open_unix_socket(uint64_t key) {
  const std::scoped_lock lock(mutex_);
  unix_socket_.emplace(key, rank_);
}

void OobEndpoint::end_meeting(Membership& membership) {
  const std::scoped_lock lock(mutex_);
  if (network_) network_->set_meeting_point(nullptr);
  if (hosts_ > 1) return;
  network_.reset();
  membership.listener.reset();
}

void OobEndpoint::close() {
  const std::scoped_lock lock(mutex_);
  unix_socket_.reset();
  network_.reset();
}

void OobEndpoint::set_master_text(std::string text) {
  const std::scoped_lock lock(mutex_);
  master_text_ = std::move(text);
}

std::string OobEndpoint::describe_master() {
  const std::scoped_lock lock(mutex_);
  return master_text_;
}

std::string OobEndpoint::pack(int status, uint32_t number, std::string_view body,
                              std::string_view step) const {
  const PacketHeader header{.from = rank_,
                            .size = size_,
                            .status = status,
                            .step_bytes = static_cast<uint32_t>(step.size()),
                            .number = number};
  return OobMessage::of(header).body.append(step).append(body);
}

std::string OobEndpoint::pack(std::string_view step, const OobMessage& message,
                              uint32_t number) const {
  return pack(message.failed ? kStepFailed : 0, number, message.body, step);
}

void OobEndpoint::poll() {
  while (auto datagram = unix_socket_ ? unix_socket_->try_receive() : std::nullopt) {
    if (datagram->other_users_rank) {
      on_other_user(*datagram->other_users_rank);
    } else {
      on_packet(datagram->bytes, std::move(datagram->descriptor), false);
    }
  }
  if (!network_) return;
  for (const std::string& packet : network_->receive()) on_packet(packet, {}, true);
}

void OobEndpoint::on_packet(const std::string& packet, Descriptor descriptor, bool by_network) {
  has_duplicate_ |= packet == kDuplicateNotice;
  if (packet.size() < sizeof(PacketHeader)) return;
  const auto header = OobMessage{packet.substr(0, sizeof(PacketHeader))}.as<PacketHeader>();
  const auto [magic, from, size, status, step_bytes, number] = header;
  if (magic != PacketHeader{}.magic || step_bytes > packet.size() - sizeof header) return;
  std::string body = packet.substr(sizeof header + step_bytes);
  if (status < 0)
    return on_failure({status_for_peers(status), fmt::format("rank {} reports: {}", from, body)},
                      packet);
  if (size != size_) {
    body = fmt::format("rank {} expects a team of {} ranks, and rank {} one of {}", from, size,
                       rank_, size_);
    return on_failure({TUTTI_ERROR_MISMATCH, body}, pack(TUTTI_ERROR_MISMATCH, 0, body));
  }
  if (from < 0 || from >= size_) return;
  PeerState& peer = peers_[from];
  peer.awaits = status == kAwaits && number < peers_.size() ? static_cast<int>(number) : -1;
  // Two ranks never wait for each other, so the other one has said that and then stopped.
  if (peer.awaits >= 0 && peers_[peer.awaits].awaits == from) peers_[peer.awaits].awaits = -1;
  peer.spoke |= by_network || hosts_ == 1;
  if (status == kLeftBehind) left_behind_by_ = from;
  if (status == kComplaint) complaint_ = number;
  if (status > kStepFailed && by_network)
    return on_query_or_answer(status, from, number, std::move(body));
  if (status > kStepFailed || peer.others.size() + peer.parts.size() >= kMaxQueued) return;

  Received received{packet.substr(sizeof header, step_bytes),
                    {std::move(body), std::move(descriptor), status == kStepFailed}};
  if (number == 0) return peer.others.push_back(std::move(received));
  if (number <= peer.heard) return;
  // The first packet may have gone to the Unix socket of the peer's previous program in this job,
  // so it is sent again now that the right one is there.
  if (peer.heard == 0) peer.owed = true;
  peer.heard = number;
  peer.parts.push_back(std::move(received));
}

// Two users may well run a job each with one key, but then neither lacks a rank that lacks it.
void OobEndpoint::on_other_user(int rank) {
  if (hosts_ > 1 || rank < 0 || rank >= size_ || rank == rank_ || peers_[rank].spoke ||
      unix_socket_->is_open(rank))
    return;
  const std::optional<uint64_t> user = unix_socket_->greet_other_user(rank);  // unless it has gone
  fail(TUTTI_ERROR_SETTING,
       "rank {} runs as {}, and rank {} as user {}; ranks of one host share memory, so run "
       "them as one user, or else as on several hosts, with LOCAL_WORLD_SIZE=1",
       name_of(rank), user ? fmt::format("user {}", *user) : "another user", name_of(rank_),
       user_id());
}

// Across hosts, a rank is connected to few others, so it forwards the first failure. One that is
// still joining speaks for no one.
void OobEndpoint::on_failure(const Error& failure, const std::string& packet) {
  if (announced_) return;
  announced_ = failure;
  if (hosts_ > 1 || (network_ && rank_ == 0)) network_->send_to_connected(packet);
}

void OobEndpoint::on_query_or_answer(int kind, int from, uint32_t about, std::string body) {
  if (about >= peers_.size() || hosts_ == 1) return;
  if (kind == kQuery) {
    const std::string answer = answer_ ? answer_(static_cast<int>(about)) : "";
    if (!answer.empty()) network_->send(from, pack(kAnswer, about, answer));
  } else if (Answer& answer = peers_[about].answer; kind <= kExitNotice && !answer.is_last) {
    answer = {std::move(body), Clock::now(), kind == kExitNotice, answer.owed_since};
    if (std::cmp_equal(from, about)) answer.owed_since.reset();
  }
}

// It reads too: the peer's own send may be waiting for room in this Unix socket.
bool OobEndpoint::try_send_on_host(int peer, const std::string& packet,
                                   const Descriptor& descriptor) {
  const std::scoped_lock lock(mutex_);
  poll();
  return unix_socket_->try_send(peer, packet, descriptor);
}

void OobEndpoint::send_by_network(int peer, const std::string& packet) {
  const std::scoped_lock lock(mutex_);
  network_->send(peer, packet);
}

bool OobEndpoint::has_flushed(int peer) {
  const std::scoped_lock lock(mutex_);
  poll();
  return network_->connection_to(peer).flushed();
}

bool OobEndpoint::try_take(int peer, std::string_view topic, OobMessage& theirs) {
  const std::scoped_lock lock(mutex_);
  poll();
  std::vector<Received>& queue = peers_[peer].others;
  const auto found = std::ranges::find(queue, topic, &Received::step);
  if (found == queue.end()) return false;
  theirs = std::move(found->message);
  queue.erase(found);
  return true;
}

std::vector<int> OobEndpoint::senders_of(std::string_view topic) {
  const std::scoped_lock lock(mutex_);
  poll();
  std::vector<int> senders;
  for (int rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(peers_[rank].others, topic, &Received::step) > 0)
      senders.push_back(rank);
  }
  return senders;
}

uint32_t OobEndpoint::begin_gather() {
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < size_; ++rank) peers_[rank].owed = rank != rank_;
  peers_[rank_].awaits = -1;
  return ++gathers_;
}

bool OobEndpoint::has_part(int peer) {
  const std::scoped_lock lock(mutex_);
  poll();
  return !peers_[peer].parts.empty();
}

// Serves all peers while it waits for one: their sends may be waiting for room in this Unix socket.
bool OobEndpoint::has_exchanged(int peer, const std::string& packet, const Descriptor& descriptor) {
  const std::scoped_lock lock(mutex_);
  const auto exchanged = [&] { return !peers_[peer].owed && !peers_[peer].parts.empty(); };
  if (exchanged()) return true;
  for (int rank = 0; rank < size_; ++rank) {
    if (!peers_[rank].owed) continue;
    const bool repeats = gathers_ == 1 && peers_[rank].heard > 0;
    peers_[rank].owed = !unix_socket_->try_send(rank, packet, descriptor) &&
                        !(repeats && !unix_socket_->is_open(rank));
  }
  poll();
  return exchanged();
}

OobMessage OobEndpoint::take_part(int peer, std::string_view step) {
  const std::scoped_lock lock(mutex_);
  Received first = std::move(peers_[peer].parts.front());
  peers_[peer].parts.pop_front();
  if (first.step == step) return std::move(first.message);
  fail(TUTTI_ERROR_MISMATCH,
       "rank {} is setting up {} and rank {} {}; all ranks must make the same calls, on the same "
       "kind of memory",
       name_of(peer), first.step, name_of(rank_), step);
}

// A rank that this does not reach still finds this one gone, or meets its own deadline.
void OobEndpoint::announce(const Error& failure) {
  const std::string packet = pack(failure.status(), 0, failure.what());
  const std::scoped_lock lock(mutex_);
  if (announced_ && std::string_view(announced_->what()) == failure.what()) return;  // a peer's
  if (network_) network_->send_to_connected(packet);
  for (int rank = 0; unix_socket_ && rank < size_; ++rank) {
    if (rank != rank_ && !is_remote(rank)) unix_socket_->try_send(rank, packet);
  }
}

std::optional<Error> OobEndpoint::announced_failure() try {
  const std::scoped_lock lock(mutex_);
  poll();
  return announced_;
} catch (const Error& own) {
  return own;
}

bool OobEndpoint::has_duplicate() {
  const std::scoped_lock lock(mutex_);
  poll();
  return has_duplicate_;
}

bool OobEndpoint::has_left(int rank, std::chrono::milliseconds ago) {
  const std::scoped_lock lock(mutex_);
  const PeerState& peer = peers_[rank];
  if (network_ && (hosts_ > 1 || (peer.spoke && peer.heard == 0)))
    return network_->connection_to(rank).ended_before(ago);
  return unix_socket_ && peer.heard > 0 && !unix_socket_->is_open(rank);
}

void OobEndpoint::look_for_other_user(int rank) {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() < next_look_for_user_ || !unix_socket_) return;
  next_look_for_user_ = Clock::now() + 1s;
  unix_socket_->greet_other_user(rank);
}

double OobEndpoint::silence_of(int rank) {
  if (hosts_ == 1) return 0;
  const std::scoped_lock lock(mutex_);
  return network_ && is_remote(rank) ? network_->silence_of(rank) : 0;
}

double OobEndpoint::outage_within(double seconds) {
  const std::scoped_lock lock(mutex_);
  return network_ ? network_->outage_within(seconds) : 0;
}

std::string OobEndpoint::why_unreachable(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!network_ || hosts_ == 1) return "";
  const Connection& connection = network_->connection_to(rank);
  const bool has_opened = connection.has_opened() && !connection.was_rejected();
  if (has_opened && !connection.timed_out()) return "";
  return fmt::format("{} at {} ({})",
                     has_opened ? "whose connection was lost" : "to which no connection has opened",
                     network_->address_of(rank).text(), connection.last_error());
}

bool OobEndpoint::left_in_silence(int rank) {
  const std::scoped_lock lock(mutex_);
  return network_ && is_remote(rank) && !peers_[rank].answer.is_last &&
         network_->ended_in_silence(rank);
}

void OobEndpoint::leave_behind(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!network_) return;
  network_->send(rank, pack(kLeftBehind, 0));
  network_->keep_open_for(rank);
}

std::optional<int> OobEndpoint::left_behind_by() {
  const std::scoped_lock lock(mutex_);
  return left_behind_by_;
}

bool OobEndpoint::has_spoken(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].spoke;
}

bool OobEndpoint::is_absent(int rank) {
  const std::scoped_lock lock(mutex_);
  return hosts_ == 1 && unix_socket_ && rank != rank_ && !peers_[rank].spoke &&
         !unix_socket_->is_open(rank);
}

void OobEndpoint::say_awaited(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!unix_socket_ || hosts_ > 1 || std::exchange(peers_[rank_].awaits, rank) == rank) return;
  for (int each = 0; each < size_; ++each) {
    if (peers_[each].heard > 0 && each != rank) unix_socket_->try_send(each, pack(kAwaits, rank));
  }
}

int OobEndpoint::awaited_by(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].awaits;
}

void OobEndpoint::answer_by(std::function<std::string(int)> answer) {
  const std::scoped_lock lock(mutex_);
  answer_ = std::move(answer);
}

// For a rank that is stopped, the next one on its host can answer.
void OobEndpoint::ask_about(int rank) {
  const std::scoped_lock lock(mutex_);
  if (!network_ || hosts_ == 1) return;
  network_->send(rank, pack(kQuery, rank));
  auto& owed_since = peers_[rank].answer.owed_since;
  if (!owed_since) owed_since = Clock::now();
  if (Clock::now() - *owed_since < 500ms) return;
  for (int other = (rank + 1) % size_; other != rank; other = (other + 1) % size_) {
    if (other != rank_ && peers_[other].host == peers_[rank].host)
      return network_->send(other, pack(kQuery, rank));
  }
}

void OobEndpoint::complain_to(int rank, uint32_t complaint) {
  const std::scoped_lock lock(mutex_);
  if (network_) network_->send(rank, pack(kComplaint, complaint));
}

void OobEndpoint::send_exit_notice() {
  if (hosts_ == 1) return;
  const std::scoped_lock lock(mutex_);
  if (network_ && answer_) network_->send_to_connected(pack(kExitNotice, rank_, answer_(rank_)));
}

OobEndpoint::Answer OobEndpoint::answer_about(int rank) {
  const std::scoped_lock lock(mutex_);
  return peers_[rank].answer;
}

}  // namespace tutti
