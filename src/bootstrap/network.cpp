#include "bootstrap/network.h"

#include <poll.h>

#include <algorithm>
#include <ranges>

#include "support/lock.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// A host that is up answers a connection's probe once a second.
constexpr auto kOverdue = 1500ms;
constexpr auto kSilent = 2500ms;

struct KeptOpen {
  std::list<Connection> connections;
  std::set<std::shared_ptr<Listener>> listeners;
};

Guarded<KeptOpen>& kept_open() {
  static auto* const all = new Guarded<KeptOpen>;  // a team may outlive static destructors
  return *all;
}

}  // namespace

Network::Network(const Membership& membership, std::function<std::string(int)> refusal_for)
    : rank_(membership.rank),
      size_(membership.size),
      key_(membership.key),
      tells_of_duplicates_(membership.starter.has_value()),
      secret_(membership.secret),
      private_key_(membership.private_key),
      refusal_for_(std::move(refusal_for)) {
  update(membership);
}

// Closing a socket with bytes unread resets it, which drops what it has yet to send.
Network::~Network() {
  bool keeps_any = false;
  for (Peer& peer : peers_ | std::views::values) {
    for (Connection& each : peer.connections) {
      if (each.has_opened() || peer.is_kept) each.pump();
    }
    if (!peer.is_kept) continue;
    const auto all = kept_open().lock();
    all->connections.splice(all->connections.end(), peer.connections);
    all->listeners.insert(listener_);
    keeps_any = true;
  }
  if (listener_ && !keeps_any) listener_->retire(key_, rank_);
}

void Network::update(const Membership& membership) {
  listener_ = membership.listener;
  addresses_ = membership.addresses;
}

Secret Network::secret_with(int rank) const {
  const Secret pairs =
      private_key_ ? agree_on_secret(*private_key_, addresses_[rank].key) : Secret{};
  return derive_secret(pairs, secret_);
}

Connection& Network::connection_to(int rank) {
  std::list<Connection>& connections = peers_[rank].connections;
  if (connections.empty()) {
    const Handshake handshake{.key = key_, .instance = instance_, .from = rank_, .to = rank};
    connections.emplace_back(address_of(rank), handshake, secret_with(rank));
  }
  return connections.front();
}

void Network::send_to_connected(std::string_view message) {
  for (Peer& each : peers_ | std::views::values) {
    if (!each.connections.empty()) each.connections.front().send(message);
  }
}

void Network::accept_from(Listener& listener) {
  for (Listener::Incoming& incoming : listener.take(key_, rank_)) {
    const Handshake& handshake = *incoming.handshake;
    const int rank = handshake.from;
    if (rank < 0 || rank >= (private_key_ ? size_ : kMaxRanks)) continue;
    Connection connection(std::move(incoming.socket), handshake, secret_with(rank));
    if (connection.ended() || !nonces_.insert(handshake.nonce).second) continue;

    Peer& peer = peers_[rank];
    if (!peer.instance) peer.instance = handshake.instance;
    if (peer.instance != handshake.instance) {
      // Where the first has gone, this is its job's next program. That connects again.
      for (Connection& each : peer.connections) each.pump();
      if (std::ranges::all_of(peer.connections, &Connection::ended) && rank < size_) continue;
    } else if (std::ssize(addresses_) != size_ || rank < size_) {
      peer.connections.push_back(std::move(connection));
      continue;
    }
    if (rank < size_ && tells_of_duplicates_) send(rank, kDuplicateNotice);
    refused_.emplace_back(std::move(connection)).send(refusal_for_(rank));
  }
}

std::vector<std::string> Network::receive() {
  if (listener_) accept_from(*listener_);
  if (meeting_point_) accept_from(*meeting_point_);
  std::erase_if(refused_, [](Connection& each) {
    each.pump();
    return each.ended();
  });

  auto all =
      peers_ | std::views::values | std::views::transform(&Peer::connections) | std::views::join;
  std::vector<pollfd> states;
  for (const Connection& each : all) {
    states.push_back(
        {each.socket(), static_cast<short>(each.flushed() ? POLLIN : POLLIN | POLLOUT)});
  }
  // It refuses more descriptors than the soft limit.
  const bool polled = poll(states.data(), states.size(), 0) >= 0;
  std::vector<std::string> messages;
  auto state = states.begin();
  for (Connection& each : all) {
    if (state++->revents != 0 || !polled || !each.has_opened()) each.pump();
    while (auto message = each.receive()) messages.push_back(std::move(*message));
  }
  // An outage that no wait sees the end of has to end too.
  for (const auto& [rank, peer] : peers_) {
    if (peer.is_overdue) silence_of(rank);
  }
  return messages;
}

// A refusal proves nothing: it may be a firewall's.
Clock::time_point Network::probe(int rank, Peer& peer) {
  if (peer.probe && peer.probe->result() == 0) {
    peer.probed_at = Clock::now();
    peer.probe.reset();
  }
  const bool is_due = peer.probe ? peer.probe->age() > 500ms : Clock::now() > peer.probed_at + 1s;
  if (is_due) peer.probe.emplace(address_of(rank));
  return peer.probed_at;
}

double Network::silence_of(int rank) {
  Connection& connection = connection_to(rank);
  Peer& peer = peers_[rank];
  const Clock::time_point now = Clock::now();
  Clock::time_point heard_at = connection.heard_at();
  if (connection.ended() || now - heard_at < kOverdue) {
    heard_at = now;
    peer.probe.reset();
    if (!connection.ended()) peer.is_overdue = false;
  } else if (connection.has_opened()) {
    heard_at = std::max(heard_at, probe(rank, peer));
  }
  if (now - heard_at > kSilent) {
    peer.is_overdue = true;
    peer.silent_since = heard_at;
    return Seconds(now - heard_at).count();
  }
  if (const auto since = std::exchange(peer.silent_since, std::nullopt)) {
    const double length = Seconds(now - *since).count();
    std::erase_if(outages_, [&](const auto& each) { return each.second <= length; });
    outages_[now] = length;
  }
  return 0;
}

bool Network::ended_in_silence(int rank) {
  const Connection& connection = connection_to(rank);
  return connection.ended() &&
         (!connection.has_opened() || connection.timed_out() || peers_[rank].is_overdue);
}

double Network::outage_within(double seconds) const {
  for (const auto& [end, length] : outages_) {
    if (Seconds(Clock::now() - end).count() < seconds) return length;
  }
  return 0;
}

}  // namespace tutti
