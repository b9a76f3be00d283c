// All that an algorithm sees of the network.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "core/ops/exchange.h"
#include "support/task.h"

namespace tutti::ucx {

// A message. Its two ends have to agree on both sizes; an empty one is sent all the same.
struct Transfer {
  int peer = 0;
  Extent extent;
  size_t whole = extent.bytes;  // of which `extent` is a piece
};
using Transfers = std::span<const Transfer>;

class Peers {
 public:
  Peers(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Peers() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Round the ring of ranks, by at most its length.
  int ahead(int distance) const { return wrapped(rank_ + distance); }
  int behind(int distance) const { return wrapped(rank_ + size_ - distance); }

  // Moves all at once: at most one message for each peer and direction, none of them to this rank.
  // No receive overlaps another extent. A send may wait for its receive.
  virtual Task step(Transfers sends, Transfers receives) = 0;

  // One at a time, each awaited at once.
  Task swap(int to, Extent out, int from, Extent in) {
    return step(Transfers(&(send_ = {to, out}), 1), Transfers(&(receive_ = {from, in}), 1));
  }
  Task send(int to, Extent out) { return step(Transfers(&(send_ = {to, out}), 1), Transfers()); }
  Task receive(int from, Extent in) {
    return step(Transfers(), Transfers(&(receive_ = {from, in}), 1));
  }

  // For one step's lists, kept so that a call allocates nothing.
  struct Lists {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    std::vector<const std::byte*> inputs;
  };
  Lists& lists() { return lists_; }

  // Memory that lasts until the same room is asked for again.
  enum class Scratch { work, incoming, share };
  Extent scratch(Scratch room, size_t bytes) {
    Block& block = rooms_[static_cast<size_t>(room)];
    if (bytes > block.bytes) block = {std::make_unique_for_overwrite<std::byte[]>(bytes), bytes};
    return {block.data.get(), bytes};
  }

 private:
  struct Block {
    std::unique_ptr<std::byte[]> data;
    size_t bytes = 0;
  };

  int wrapped(int rank) const { return rank < size_ ? rank : rank - size_; }

  int rank_;
  int size_;
  Transfer send_;
  Transfer receive_;
  Lists lists_;
  std::array<Block, 3> rooms_;
};

}  // namespace tutti::ucx
