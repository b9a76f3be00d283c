// What all ranks' calls must have in common. Ranks swap it in every collective.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tutti {

// What a call does besides its collective.
enum class Fusion : uint8_t {
  none,
  from_float16,
  from_bfloat16,
  norm,
  norm_fp8,
  norm_fp8_by_row,
  input_scale
};
inline constexpr auto kFusionNames = std::to_array<std::string_view>(
    {"none", "a cast from float16", "a cast from bfloat16", "a norm", "a norm to fp8 by one scale",
     "a norm to fp8 by row", "an input scale"});

struct Signature {
  uint64_t count = 0;  // elements in one block; in all blocks for a v-collective, if known
  int16_t root = 0;
  uint8_t whole_op = 0;  // in a step of a larger call, that call's op
  Fusion fusion = Fusion::none;
  uint8_t collective = 0;
  uint8_t type = 0;
  uint8_t op = 0;
  uint8_t protocol = 0;  // set by the transport; in the flight recorder, the kind of memory
  uint64_t digest = 0;   // of any scale, counts that all ranks hold, or fused step's shape

  bool operator==(const Signature&) const = default;
};

using SignatureWords = std::array<uint64_t, sizeof(Signature) / sizeof(uint64_t)>;

// In a step of a larger call, `count` holds 1 + that call's collective from this bit on.
inline constexpr int kCollectiveShift = 60;

// The one that the caller asked for.
constexpr uint8_t called_collective(const Signature& signature) {
  const uint64_t outer = signature.count >> kCollectiveShift;
  return outer == 0 ? signature.collective : static_cast<uint8_t>(outer - 1);
}

// What one rank tells another of a call, or expects to be told.
struct Header {
  Signature signature;
  uint64_t bytes = 0;  // from the one to the other

  bool operator==(const Header&) const = default;
};

// A message's tag takes the place of the count, which its bytes imply.
constexpr Header message_header(int32_t tag, int type, size_t bytes) {
  return {{.count = static_cast<uint64_t>(tag),
           .collective = TUTTI_SEND,
           .type = static_cast<uint8_t>(type)},
          bytes};
}
constexpr int32_t tag_of(const Header& header) {
  return static_cast<int32_t>(header.signature.count);
}

}  // namespace tutti
