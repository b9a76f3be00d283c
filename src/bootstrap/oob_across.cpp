// What Oob does differently for a team that spans hosts: joining, and gathering.
#include <algorithm>
#include <set>

#include "bootstrap/oob.h"

namespace tutti {
namespace {

// Up to so many ranks swap directly, so that a wait names the rank that is late.
constexpr int kRadix = 16;
constexpr std::string_view kContacts = "contacts";

struct EntryHead {
  uint32_t bytes;
  uint32_t failed;
};

std::string pack_entries(std::span<const OobMessage> oob_messages) {
  std::string text;
  for (const OobMessage& each : oob_messages) {
    text += OobMessage::of(EntryHead{static_cast<uint32_t>(each.body.size()), each.failed}).body +
            each.body;
  }
  return text;
}

void unpack_entries(std::string_view text, size_t count, std::vector<OobMessage>& oob_messages) {
  for (size_t i = 0; i < count; ++i) {
    const auto head = OobMessage{std::string(text.substr(0, sizeof(EntryHead)))}.as<EntryHead>();
    text.remove_prefix(sizeof head);
    oob_messages.push_back(
        {.body = std::string(text.substr(0, head.bytes)), .failed = head.failed != 0});
    text.remove_prefix(oob_messages.back().body.size());
  }
}

}  // namespace

// Rank 0 may not be listening yet, or the port may still be another program's.
bool Oob::has_addresses(const PeerAddress& own, OobMessage& all) {
  constexpr std::chrono::milliseconds kInterval{50};
  const std::scoped_lock lock(mutex_);
  read_mail();
  if (take_swapped((rank_ - 1) / kRadix, kContacts, all)) return true;
  const auto now = std::chrono::steady_clock::now();
  if (called_at_ && (!network_->line_to(0).ended() || now < *called_at_ + kInterval)) return false;
  if (called_at_) last_call_ = network_->line_to(0).why_ended();
  called_at_ = now;
  network_->hang_up(0);
  network_->send(0, pack(0, 0, kContacts, OobMessage::of(own).body));
  return false;
}

// Rank 0 hears from all, and the list goes down a tree, so that nobody sends it to all.
Task Oob::meet_at_master(Membership& membership, PeerAddress own) {
  std::vector<PeerAddress> all(size_, own);
  OobMessage heard;
  for (int rank = 1; rank_ == 0 && rank < size_; ++rank) {
    co_await accept(rank, kContacts, heard);
    all[rank] = heard.as<PeerAddress>();
  }
  if (rank_ == 0) {
    heard.body.assign(reinterpret_cast<const char*>(all.data()), size_ * sizeof(PeerAddress));
  } else {
    co_await until(kMaster, [&] { return has_addresses(own, heard); });
    heard.body.copy(reinterpret_cast<char*>(all.data()), size_ * sizeof(PeerAddress));
  }
  membership.nonce = key_of(heard.body);
  // Rank 0's own host may know its name by a loopback address.
  const IpAddress master = membership.addresses[0].endpoint;
  for (PeerAddress& each : all) {
    if (each.host == all[0].host && each.follows_master != 0)
      each.endpoint = master.with_port(each.endpoint.port());
  }

  const int first = rank_ * kRadix + 1;
  const int end = std::min(first + kRadix, size_);
  membership.addresses = std::move(all);
  count_hosts(membership.addresses);
  for (int child = first; child < end; ++child)
    send_across(child, pack(0, 0, kContacts, heard.body));
  for (int child = first; child < end; ++child) {
    co_await until(child, [&] { return has_flushed(child); });
  }
}

void Oob::count_hosts(std::span<const PeerAddress> addresses) {
  const std::scoped_lock lock(mutex_);
  std::set<uint64_t> hosts;
  for (int rank = 0; rank < size_; ++rank) {
    hosts.insert(addresses[rank].host);
    peers_[rank].host = addresses[rank].host;
    peers_[rank].remote = addresses[rank].host != addresses[rank_].host;
  }
  hosts_ = static_cast<int>(hosts.size());
}

void Oob::send_across(int rank, std::string_view message) {
  const std::scoped_lock lock(mutex_);
  network_->send(rank, message);
}

bool Oob::has_flushed(int rank) {
  const std::scoped_lock lock(mutex_);
  read_mail();
  return network_->line_to(rank).flushed();
}

std::string Oob::describe_master() {
  const std::scoped_lock lock(mutex_);
  const std::string where = fmt::format("rank 0 at {}", master_);
  if (network_->line_to(0).flushed() && !network_->line_to(0).ended()) {
    return where + ", which is waiting for another rank or belongs to another job";
  }
  return fmt::format("{}, which cannot be reached ({})", where, last_call_);
}

// Bruck's allgather. `all` starts with this rank's message and grows by those of the ranks after
// it.
Task Oob::gather_across(std::string_view step, const OobMessage& mine,
                        std::vector<OobMessage>& all) {
  all.push_back({.body = mine.body, .failed = mine.failed});
  const uint32_t number = next_gather();
  for (int stride = 1; stride < size_; stride *= kRadix) {
    const int end = std::min(size_, stride * kRadix);
    const auto count_at = [&](int distance) { return std::min(stride, size_ - distance); };
    const auto behind = [&](int distance) { return (rank_ + size_ - distance) % size_; };
    for (int distance = stride; distance < end; distance += stride) {
      send_across(behind(distance),
                  pack(0, number, step, pack_entries(std::span(all).first(count_at(distance)))));
    }
    for (int distance = stride; distance < end; distance += stride) {
      const int ahead = (rank_ + distance) % size_;
      co_await until(ahead, [&] {
        const std::scoped_lock lock(mutex_);
        read_mail();
        return !peers_[ahead].received.empty();
      });
      unpack_entries(take(ahead, step).body, count_at(distance), all);
    }
    for (int distance = stride; distance < end; distance += stride) {
      co_await until(behind(distance), [&] { return has_flushed(behind(distance)); });
    }
  }
  std::rotate(all.begin(), all.end() - rank_, all.end());
}

}  // namespace tutti
