#include "bootstrap/oob.h"

#include <algorithm>
#include <utility>

#include "bootstrap/rivals.h"

namespace tutti {
namespace {

// A message is this, the step's name and the body.
struct Envelope {
  uint32_t magic = 0x74757474;
  int32_t from = 0;
  int32_t size = 0;
  int32_t status = 0;
  uint32_t step_bytes = 0;
  uint32_t number = 0;  // of the gather, 0 in a swap, or the rank that it is about
};

// No peer is honestly so many steps or topics ahead.
constexpr size_t kMaxFiled = 64;

// What each rank would find by itself keeps its status, as its announcement may come first. A
// rank's own trouble is, to the others, the loss of a peer.
tutti_status_t status_for_peers(int32_t announced) {
  for (const auto shared : {TUTTI_ERROR_TIMEOUT, TUTTI_ERROR_MISMATCH, TUTTI_ERROR_SETTING}) {
    if (announced == shared) return shared;
  }
  return TUTTI_ERROR_PEER;
}

}  // namespace

Task Oob::open(Membership& membership, const std::string& interface) {
  if (size_ == 1) co_return;
  const PeerAddress own =
      membership.master ? prepare_for_master(membership, interface) : PeerAddress{};
  if (membership.listener) {
    const std::scoped_lock lock(mutex_);
    master_ = membership.addresses[0].endpoint.text();
    network_.emplace(membership, [this](int rank) {
      const std::string why = rank < size_ ? claimed_twice(rank).what()
                                           : fmt::format(
                                                 "a team of {} ranks has formed without rank {}; "
                                                 "give each job its own MASTER_PORT",
                                                 size_, rank);
      return pack(TUTTI_ERROR_MISMATCH, 0, "", why);
    });
  }
  if (membership.master) {
    co_await meet_at_master(membership, own);
  } else if (membership.listener) {
    count_hosts(membership.addresses);
  }
  {
    const std::scoped_lock lock(mutex_);
    unix_socket_.emplace(membership.key ^ membership.nonce, rank_);
  }
  if (membership.starter) co_await rule_out_rivals(*this, membership);
}

void Oob::close() {
  const std::scoped_lock lock(mutex_);
  unix_socket_.reset();
  network_.reset();
}

std::string Oob::pack(int status, uint32_t number, std::string_view step,
                      std::string_view body) const {
  std::string message = OobMessage::of(Envelope{.from = rank_,
                                                .size = size_,
                                                .status = status,
                                                .step_bytes = static_cast<uint32_t>(step.size()),
                                                .number = number})
                            .body;
  return message.append(step).append(body);
}

void Oob::file(const std::string& message, Descriptor descriptor, bool by_network) {
  has_rival_ |= message == kRivalNotice;
  if (message.size() < sizeof(Envelope)) return;
  const auto envelope = OobMessage{message.substr(0, sizeof(Envelope))}.as<Envelope>();
  const std::string_view rest = std::string_view(message).substr(sizeof envelope);
  if (envelope.magic != Envelope{}.magic || envelope.step_bytes > rest.size()) return;
  Received received{std::string(rest.substr(0, envelope.step_bytes)),
                    {std::string(rest.substr(envelope.step_bytes)), std::move(descriptor),
                     envelope.status == kStepFailed}};
  if (envelope.status < 0 || envelope.size != size_) {
    if (announced_) return;
    if (envelope.status >= 0) {
      announced_.emplace(TUTTI_ERROR_MISMATCH,
                         fmt::format("rank {} expects a team of {} ranks, and rank {} one of {}",
                                     envelope.from, envelope.size, rank_, size_));
    } else {
      announced_.emplace(
          status_for_peers(envelope.status),
          fmt::format("rank {} reports: {}", envelope.from, received.oob_message.body));
    }
    // Across hosts, a rank is connected to few others. One that is still joining speaks for no one.
    if (hosts_ > 1 || (network_ && rank_ == 0)) {
      network_->send_to_connected(
          envelope.status < 0 ? message : pack(TUTTI_ERROR_MISMATCH, 0, "", announced_->what()));
    }
    return;
  }
  if (envelope.from < 0 || envelope.from >= size_) return;
  Peer& peer = peers_[envelope.from];
  const bool awaits = envelope.status == kAwaits && envelope.number < peers_.size();
  peer.awaits = awaits ? static_cast<int>(envelope.number) : -1;
  // Two ranks never wait for each other, so the other one has said that and then stopped.
  if (awaits && peers_[peer.awaits].awaits == envelope.from) peers_[peer.awaits].awaits = -1;
  peer.spoke |= by_network || hosts_ == 1;
  if (envelope.status > kStepFailed) {
    if (by_network)
      file_inquiry(envelope.status, envelope.from, envelope.number,
                   std::move(received.oob_message.body));
    return;
  }
  if (peer.swapped.size() + peer.received.size() >= kMaxFiled) return;
  if (envelope.number == 0) return peer.swapped.push_back(std::move(received));
  if (envelope.number <= peer.heard) return;
  // The first message may have gone to the Unix socket of the peer's previous program in this job,
  // so it is sent again now that the right one is there.
  if (peer.heard == 0) peer.owed = true;
  peer.heard = envelope.number;
  peer.received.push_back(std::move(received));
}

void Oob::read_mail() {
  while (auto letter = unix_socket_ ? unix_socket_->try_receive() : std::nullopt)
    file(letter->bytes, std::move(letter->descriptor), false);
  if (!network_) return;
  for (const std::string& message : network_->receive()) file(message, {}, true);
}

// Serves all peers while it waits for one: their sends may be waiting for room in this Unix socket.
bool Oob::exchanged_with(int rank, std::string_view message, const Descriptor& descriptor) {
  const std::scoped_lock lock(mutex_);
  const auto exchanged = [&] { return !peers_[rank].owed && !peers_[rank].received.empty(); };
  if (exchanged()) return true;
  for (int each = 0; each < size_; ++each) {
    Peer& peer = peers_[each];
    if (!peer.owed) continue;
    const bool repeats = gathers_ == 1 && peer.heard > 0;
    peer.owed = !unix_socket_->try_send(each, message, descriptor) &&
                !(repeats && !unix_socket_->is_open(each));
  }
  read_mail();
  return exchanged();
}

OobMessage Oob::take(int rank, std::string_view step) {
  const std::scoped_lock lock(mutex_);
  Received first = std::move(peers_[rank].received.front());
  peers_[rank].received.pop_front();
  if (first.step != step) {
    fail(TUTTI_ERROR_MISMATCH,
         "rank {} is setting up {} and rank {} {}; all ranks must make the same calls, on the same "
         "kind of memory",
         rank, first.step, rank_, step);
  }
  return std::move(first.oob_message);
}

uint32_t Oob::next_gather() {
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < size_; ++rank) peers_[rank].owed = rank != rank_;
  peers_[rank_].awaits = -1;
  return ++gathers_;
}

Task Oob::gather_on_host(std::string_view step, const OobMessage& mine,
                         std::vector<OobMessage>& all) {
  const std::string message = pack(mine.failed ? kStepFailed : 0, next_gather(), step, mine.body);
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_) {
      all.push_back({.body = mine.body, .failed = mine.failed});
      continue;
    }
    co_await until(rank, [&] { return exchanged_with(rank, message, mine.descriptor); });
    all.push_back(take(rank, step));
  }
}

Task Oob::gather(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all) {
  all.clear();
  if (hosts_ > 1) {
    co_await gather_across(step, mine, all);
  } else {
    co_await gather_on_host(step, mine, all);
  }
  const auto failed = std::ranges::find_if(all, &OobMessage::failed);
  if (failed == all.end()) co_return;
  const auto rank = static_cast<int>(failed - all.begin());
  throw SetUpFailed(fmt::format("rank {}: {}", names_.empty() ? rank : names_[rank], failed->body));
}

Task Oob::agree(std::string_view step, const OobMessage& mine) {
  std::vector<OobMessage> all;
  co_await gather(step, mine, all);
}

bool Oob::take_swapped(int peer, std::string_view topic, OobMessage& theirs) {
  std::vector<Received>& swapped = peers_[peer].swapped;
  const auto found = std::ranges::find(swapped, topic, &Received::step);
  if (found == swapped.end()) return false;
  theirs = std::move(found->oob_message);
  swapped.erase(found);
  return true;
}

bool Oob::swapped_with(int peer, std::string_view topic, const OobMessage*& unsent,
                       OobMessage& theirs) {
  const std::scoped_lock lock(mutex_);
  const bool remote = is_remote(peer);
  if (unsent) {
    const std::string message = pack(unsent->failed ? kStepFailed : 0, 0, topic, unsent->body);
    if (remote) network_->send(peer, message);
    if (remote || unix_socket_->try_send(peer, message, unsent->descriptor)) unsent = nullptr;
  }
  read_mail();
  return !unsent && (!remote || network_->line_to(peer).flushed()) &&
         take_swapped(peer, topic, theirs);
}

Task Oob::swap(int peer, std::string_view topic, const OobMessage& mine, OobMessage& theirs) {
  const OobMessage* unsent = &mine;
  co_await until(peer, [&] { return swapped_with(peer, topic, unsent, theirs); });
  if (!mine.failed && !theirs.failed) co_return;
  const bool blames_peer = theirs.failed && (!mine.failed || peer < rank_);
  throw SetUpFailed(
      fmt::format("rank {}: {}", blames_peer ? peer : rank_, (blames_peer ? theirs : mine).body));
}

Task Oob::give(int peer, std::string_view topic, const OobMessage& mine) {
  const std::string message = pack(0, 0, topic, mine.body);
  co_await until(peer, [&] {
    const std::scoped_lock lock(mutex_);
    read_mail();
    return unix_socket_->try_send(peer, message, mine.descriptor);
  });
}

Task Oob::accept(int peer, std::string_view topic, OobMessage& theirs) {
  co_await until(peer, [&] {
    const std::scoped_lock lock(mutex_);
    read_mail();
    return take_swapped(peer, topic, theirs);
  });
}

// A rank that this does not reach still finds this one gone, or meets its own deadline.
void Oob::announce(const Error& failure) {
  const std::string message = pack(failure.status(), 0, "", failure.what());
  const std::scoped_lock lock(mutex_);
  const bool relayed = announced_ && std::string_view(announced_->what()) == failure.what();
  if (relayed) return;
  if (network_) network_->send_to_connected(message);
  for (int rank = 0; unix_socket_ && rank < size_; ++rank) {
    if (rank != rank_ && !is_remote(rank)) unix_socket_->try_send(rank, message);
  }
}

bool Oob::has_rival() {
  const std::scoped_lock lock(mutex_);
  read_mail();
  return has_rival_;
}

std::optional<Error> Oob::announced_failure() {
  const std::scoped_lock lock(mutex_);
  try {
    read_mail();
  } catch (const Error& own) {
    return own;
  }
  return announced_;
}

}  // namespace tutti
