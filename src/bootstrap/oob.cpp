#include "bootstrap/oob.h"

#include <algorithm>

#include "bootstrap/duplicate_rank.h"

namespace tutti {
namespace {

struct EntryHeader {
  uint32_t bytes;
  uint32_t failed;
};

OobMessage pack_entries(std::span<const OobMessage> entries) {
  OobMessage all;
  for (const OobMessage& each : entries) {
    const EntryHeader header{static_cast<uint32_t>(each.body.size()), each.failed};
    all.body += OobMessage::of(header).body + each.body;
  }
  return all;
}

void unpack_entries(std::string_view text, size_t count, std::vector<OobMessage>& entries) {
  for (size_t i = 0; i < count; ++i) {
    const auto header =
        OobMessage{std::string(text.substr(0, sizeof(EntryHeader)))}.as<EntryHeader>();
    entries.push_back(
        {std::string(text.substr(sizeof header, header.bytes)), {}, header.failed != 0});
    text.remove_prefix(sizeof header + entries.back().body.size());
  }
}

}  // namespace

Task Oob::open(Membership& membership, const std::string& interface) {
  if (size_ == 1) co_return;
  if (membership.master || membership.listener) open_network(membership);
  if (membership.master) {
    co_await meet_at_master(membership, interface);
  } else if (membership.listener) {
    set_addresses(membership);
  }
  open_unix_socket(membership.key ^ membership.nonce);
  if (membership.starter) co_await check_for_duplicate_ranks(*this, membership);
}

// Bruck's allgather. `all` starts with this rank's message and grows by those of the ranks after
// it.
Task Oob::gather_across_hosts(std::string_view step, std::vector<OobMessage>& all) {
  const uint32_t number = begin_gather();
  for (int stride = 1; stride < size_; stride *= kRadix) {
    const int end = std::min(size_, stride * kRadix);
    const auto count_at = [&](int distance) { return std::min(stride, size_ - distance); };
    const auto behind = [&](int distance) { return (rank_ + size_ - distance) % size_; };
    for (int distance = stride; distance < end; distance += stride) {
      const OobMessage entries = pack_entries(std::span(all).first(count_at(distance)));
      send_by_network(behind(distance), pack(step, entries, number));
    }
    for (int distance = stride; distance < end; distance += stride) {
      const int ahead = (rank_ + distance) % size_;
      co_await until(ahead, [&] { return has_part(ahead); });
      unpack_entries(take_part(ahead, step).body, count_at(distance), all);
    }
    for (int distance = stride; distance < end; distance += stride)
      co_await until(behind(distance), [&] { return has_flushed(behind(distance)); });
  }
  std::rotate(all.begin(), all.end() - rank_, all.end());
}

Task Oob::gather(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all) {
  all.clear();
  all.push_back({.body = mine.body, .failed = mine.failed});
  if (hosts() > 1) {
    co_await gather_across_hosts(step, all);
  } else {
    const std::string packet = pack(step, mine, begin_gather());
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == rank_) continue;
      co_await until(rank, [&] { return has_exchanged(rank, packet, mine.descriptor); });
      all.insert(all.begin() + rank, take_part(rank, step));
    }
  }
  const auto failed = std::ranges::find_if(all, &OobMessage::failed);
  if (failed == all.end()) co_return;
  const auto rank = static_cast<int>(failed - all.begin());
  throw SetUpFailed(fmt::format("rank {}: {}", name_of(rank), failed->body));
}

Task Oob::agree(std::string_view step, const OobMessage& mine) {
  std::vector<OobMessage> all;
  co_await gather(step, mine, all);
}

Task Oob::swap(int peer, std::string_view topic, const OobMessage& mine, OobMessage& theirs) {
  co_await give(peer, topic, mine);
  co_await accept(peer, topic, theirs);
  if (!mine.failed && !theirs.failed) co_return;
  const bool blames_peer = theirs.failed && (!mine.failed || peer < rank_);
  throw SetUpFailed(fmt::format("rank {}: {}", name_of(blames_peer ? peer : rank_),
                                (blames_peer ? theirs : mine).body));
}

Task Oob::give(int peer, std::string_view topic, const OobMessage& mine) {
  const std::string packet = pack(topic, mine);
  if (is_remote(peer)) send_by_network(peer, packet);
  co_await until(peer, [&] {
    return is_remote(peer) ? has_flushed(peer) : try_send_on_host(peer, packet, mine.descriptor);
  });
}

Task Oob::accept(int peer, std::string_view topic, OobMessage& theirs) {
  co_await until(peer, [&] { return try_take(peer, topic, theirs); });
}

}  // namespace tutti
