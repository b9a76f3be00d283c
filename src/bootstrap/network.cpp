#include "bootstrap/network.h"

#include <poll.h>

#include <algorithm>
#include <ranges>

namespace tutti {

Network::Network(const Membership& membership, std::function<std::string(int)> refusal_for)
    : membership_(membership),
      listener_(membership.listener),
      refusal_for_(std::move(refusal_for)) {}

// Closing a socket with bytes unread resets it, which drops what it has yet to send.
Network::~Network() {
  for (Connection& each : connections_ | std::views::values | std::views::join) each.pump();
  listener_->retire(membership_.key, membership_.rank);
}

Connection& Network::connection_to(int rank) {
  std::list<Connection>& connections = connections_[rank];
  if (connections.empty()) {
    const Handshake handshake{
        .key = membership_.key, .instance = instance_, .from = membership_.rank, .to = rank};
    connections.emplace_back(membership_.addresses.at(rank).endpoint, handshake);
  }
  return connections.front();
}

void Network::send_to_connected(std::string_view message) {
  for (std::list<Connection>& connections : connections_ | std::views::values) {
    if (!connections.empty()) connections.front().send(message);
  }
}

void Network::accept_pending() {
  for (Listener::Incoming& incoming : listener_->take(membership_.key, membership_.rank)) {
    const Handshake& handshake = *incoming.handshake;
    const int rank = handshake.from;
    const bool joined = std::ssize(membership_.addresses) == membership_.size;
    if (rank < 0 || rank >= kMaxRanks) continue;
    if (instances_.try_emplace(rank, handshake.instance).first->second != handshake.instance) {
      // Where the first has gone, this is its job's next program. That connects again.
      for (Connection& each : connections_[rank]) each.pump();
      if (std::ranges::all_of(connections_[rank], &Connection::ended) && rank < membership_.size)
        continue;
    } else if (!joined || rank < membership_.size) {
      connections_[rank].emplace_back(std::move(incoming.socket));
      continue;
    }
    if (rank < membership_.size && membership_.starter) send(rank, kDuplicateNotice);
    refused_.emplace_back(std::move(incoming.socket)).send(refusal_for_(rank));
  }
  std::erase_if(refused_, [](Connection& each) {
    each.pump();
    return each.ended();
  });
}

std::vector<std::string> Network::receive() {
  accept_pending();
  std::vector<pollfd> states;
  for (const Connection& each : connections_ | std::views::values | std::views::join) {
    states.push_back(
        {each.socket(), static_cast<short>(each.flushed() ? POLLIN : POLLIN | POLLOUT)});
  }
  // It refuses more descriptors than the soft limit.
  const bool polled = poll(states.data(), states.size(), 0) >= 0;
  std::vector<std::string> messages;
  auto state = states.begin();
  for (Connection& each : connections_ | std::views::values | std::views::join) {
    if (state++->revents != 0 || !polled) each.pump();
    while (auto message = each.receive()) messages.push_back(std::move(*message));
  }
  return messages;
}

}  // namespace tutti
