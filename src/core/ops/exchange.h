// Any collective as one rank sees it: for each peer, bytes to send and bytes to receive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "core/ops/signature.h"
#include "memory/host_reduce.h"

namespace tutti {

inline constexpr EnumSet kOutOfRoot = set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV);
inline constexpr EnumSet kIntoRoot = set_of(TUTTI_GATHER, TUTTI_GATHERV, TUTTI_REDUCE);
inline constexpr EnumSet kRooted = kOutOfRoot | kIntoRoot;

struct Extent {
  std::byte* data = nullptr;
  size_t bytes = 0;

  // Its part from `at` on, of at most `most` bytes.
  Extent slice(size_t at, size_t most) const {
    return at < bytes ? Extent{data + at, std::min(most, bytes - at)} : Extent{};
  }
  bool operator==(const Extent&) const = default;
};

constexpr bool overlap(Extent a, Extent b) {
  return a.bytes > 0 && b.bytes > 0 && a.data < b.data + b.bytes && b.data < a.data + a.bytes;
}

// As ==, but in whole words. NOLINTNEXTLINE(bugprone-raw-memory-call-on-non-trivial-type)
inline bool is_same(const Header& a, const Header& b) { return std::memcmp(&a, &b, sizeof a) == 0; }

// On the host.
inline void copy(Extent to, const std::byte* from) {
  if (to.bytes > 0 && to.data != from) std::memcpy(to.data, from, to.bytes);
}

// On the host, for what a failed call would have received. Ones are NaN in every float type.
inline void poison(Extent extent) {
  if (extent.bytes > 0) std::memset(extent.data, 0xff, extent.bytes);
}

template <class T>
Extent extent_of(T& value) {
  return {reinterpret_cast<std::byte*>(&value), sizeof value};
}

// Counts and displacements, in elements, that only the GPU can read.
struct DeviceCounts {
  const int64_t* counts = nullptr;
  const int64_t* displacements = nullptr;
};

// The least extent that holds them all.
inline Extent bounds(std::span<const Extent> extents) {
  std::byte* first = nullptr;
  std::byte* end = nullptr;
  for (const Extent each : extents) {
    if (each.bytes == 0) continue;
    first = first ? std::min(first, each.data) : each.data;
    end = std::max(end, each.data + each.bytes);
  }
  return {first, static_cast<size_t>(end - first)};
}

// A send and a receive may be the same extent, so an algorithm writes a position of a receive only
// after it has read that position of every send.
struct Exchange {
  Signature signature;
  std::vector<Extent> sends;     // by rank, this one included
  std::vector<Extent> receives;  // with a reduction, all are the one extent that takes the result
  std::optional<ReduceSpec> reduction;
  // Where these are set, each extent is the whole buffer that they divide.
  DeviceCounts send_counts;
  DeviceCounts receive_counts;
  // A further part of a collective that has begun. Ranks with nothing for each other do not meet.
  bool continues = false;

  // Calls `visit` with each extent that `rank` receives, but not with its own block in place.
  template <class Visit>
  void for_each_output(int rank, Visit visit) const {
    if (reduction) return visit(receives[rank]);
    for (int peer = 0; peer < std::ssize(receives); ++peer) {
      if (peer != rank || receives[peer].data != sends[peer].data) visit(receives[peer]);
    }
  }

  // Whether the collective has a message from one rank to another, even where that is empty.
  bool has_message(int from, int to) const {
    if (continues) return false;
    if (contains(kOutOfRoot, signature.collective)) return from == signature.root;
    return !contains(kIntoRoot, signature.collective) || to == signature.root;
  }

  size_t longest() const {
    size_t most = 0;
    for (size_t peer = 0; peer < sends.size(); ++peer) {
      most = std::max({most, sends[peer].bytes, receives[peer].bytes});
    }
    return most;
  }
};

}  // namespace tutti
