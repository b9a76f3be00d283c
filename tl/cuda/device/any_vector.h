// One thread's loads and stores of up to 16 bytes at any address. Odd places and ends are rare, and
// their code would lengthen the jumps in the usual path, so it is out of line.
#pragma once

#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

// Of up to 8 bytes.
TUTTI_DEVICE_CALL uint64_t load_bytes(const std::byte* from, uint32_t bytes) {
  uint64_t data = 0;
  TUTTI_UNROLL
  for (uint32_t i = 0; i < 8; ++i) {
    if (i < bytes) data |= static_cast<uint64_t>(from[i]) << (i * 8);
  }
  return data;
}
TUTTI_DEVICE_CALL void store_bytes(uint64_t data, std::byte* to, uint32_t bytes) {
  for (uint32_t i = 0; i < bytes; ++i) to[i] = static_cast<std::byte>(data >> (i * 8));
}

// Stores the first `bytes` of a vector, at most all, at any address.
template <Space kSpace>
TUTTI_DEVICE void store_part(std::byte* to, Vector value, uint32_t bytes) {
  if (bytes >= kVectorBytes && offset_in(kVectorBytes, to) == 0)
    return store_vector<kSpace>(to, value);
  const uint32_t step = offset_in(4, to) == 0 && bytes % 4 == 0 ? 4 : 1;
  for (uint32_t at = 0; at < least(bytes, kVectorBytes); at += step) {
    const auto word = static_cast<uint32_t>((at < 8 ? value.low : value.high) >> (at % 8 * 8));
    if (step == 4) {
      *reinterpret_cast<uint32_t*>(to + at) = word;
    } else {
      to[at] = static_cast<std::byte>(word);
    }
  }
}

TUTTI_DEVICE_CALL Vector load_odd(const std::byte* from, uint32_t bytes) {
  return {load_bytes(from, bytes), bytes > 8 ? load_bytes(from + 8, bytes - 8) : 0};
}
TUTTI_DEVICE_CALL void store_odd(std::byte* to, Vector value, uint32_t bytes) {
  store_part<Space::user>(to, value, bytes);
}

// A vector, or as much of it as lies in the next `bytes`. The rest is loaded as zeros.
template <Space kSpace>
TUTTI_DEVICE Vector load_any(const std::byte* from, uint32_t bytes) {
  const bool is_whole = bytes >= kVectorBytes && offset_in(kVectorBytes, from) == 0;
  return is_whole ? load_vector<kSpace>(from) : load_odd(from, bytes);
}
template <Space kSpace>
TUTTI_DEVICE void store_any(std::byte* to, Vector value, uint32_t bytes) {
  const bool is_whole = bytes >= kVectorBytes && offset_in(kVectorBytes, to) == 0;
  is_whole ? store_vector<kSpace>(to, value) : store_odd(to, value, bytes);
}

// A lane's vectors in some adjacent cells, whose loads are in flight together. `bytes` count from
// the first of them to the data's end. They are whole and aligned, but for those of an AnyPiece.
template <uint32_t kCellCount, bool kIsAny = false>
struct Piece {
  static constexpr uint32_t kCells = kCellCount;
  static constexpr bool kAny = kIsAny;

  Vector each[kCells];

  template <class Body>
  TUTTI_DEVICE static void for_each(uint32_t bytes, Body body) {
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kCells; ++i) {
      if (i * kRowBytes < bytes) body(i);
    }
  }

  TUTTI_DEVICE static Piece filled_with(Vector value) {
    Piece piece;
    TUTTI_UNROLL
    for (Vector& vector : piece.each) vector = value;
    return piece;
  }

  template <Space kSpace>
  TUTTI_DEVICE static Piece load(const std::byte* from, uint32_t bytes, Vector absent = {}) {
    Piece piece = filled_with(absent);
    if (!kAny) from = kept(from);
    for_each(bytes, [&](uint32_t i) {
      piece.each[i] =
          !kAny ? load_vector<kSpace>(from + i * kRowBytes) : load_any<kSpace>(from, bytes);
    });
    return piece;
  }

  template <Space kSpace>
  TUTTI_DEVICE void store(std::byte* to, uint32_t bytes) const {
    if (!kAny) to = kept(to);
    for_each(bytes, [&](uint32_t i) {
      !kAny ? store_vector<kSpace>(to + i * kRowBytes, each[i])
            : store_any<kSpace>(to, each[i], bytes);
    });
  }
};
using AnyPiece = Piece<1, true>;

}  // namespace tutti::cuda_tl
