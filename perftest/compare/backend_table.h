// Who is compared, on what, and in which modes.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "compare/backend.h"
#include "load/matmul.h"

namespace tutti::perftest::compare {

inline constexpr std::array kTypes{TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32,
                                   TUTTI_FLOAT64, TUTTI_INT32,    TUTTI_INT64};

enum class Mode { blocking, stream, graph, matmul, before, beside, paced };
inline constexpr std::array kModeNames{"blocking", "stream", "graph", "matmul",
                                       "before",   "beside", "paced"};
inline constexpr std::array kPlainModes{Mode::blocking, Mode::stream, Mode::graph};

inline const char* name_of(Mode mode) { return kModeNames.at(static_cast<size_t>(mode)); }
// The others queue their calls on a stream.
inline bool waits_for_each(Mode mode) { return mode == Mode::blocking || mode == Mode::paced; }

// Empty for a mode that has no matmul.
inline std::optional<Pairing> pairing_of(Mode mode) {
  switch (mode) {
    case Mode::matmul: return Pairing::matmul;
    case Mode::before: return Pairing::before;
    case Mode::beside: return Pairing::beside;
    default: return std::nullopt;
  }
}

inline bool any_has_matmul(std::span<const Mode> modes) {
  return std::ranges::any_of(modes, [](Mode mode) { return pairing_of(mode).has_value(); });
}

// A floor and the writer compute nothing. A floor has one row, whatever the sizes.
enum class Role { ours, peer, floor, writer };

struct BackendEntry {
  const char* name;
  MakeBackend make;  // neighbours with the same one share a set-up
  Role role = Role::peer;
  bool triggered = false;  // where each call is waited for, it is still made on the stream
  bool queues = false;     // it has the stream and graph modes
  bool slow = false;       // it stops at --slow-limit
  bool fused_only = false;

  bool computes() const { return role == Role::ours || role == Role::peer; }
};

// In running order. Tutti is first, so that each peer's ratios can be printed as they come.
inline constexpr std::array<BackendEntry, 10> kBackends{{
    {.name = "tutti", .make = make_tutti, .role = Role::ours, .queues = true},
    {.name = "tutti-triggered", .make = make_tutti, .role = Role::ours, .triggered = true},
    {.name = "tutti-unfused",
     .make = make_tutti,
     .triggered = true,
     .queues = true,
     .fused_only = true},
    {.name = "writer", .make = make_nothing, .role = Role::writer, .queues = true},
    {.name = "empty-kernel",
     .make = make_empty_kernel,
     .role = Role::floor,
     .triggered = true,
     .queues = true},
    {.name = "nccl", .make = make_nccl, .triggered = true, .queues = true},
    {.name = "nccl-window", .make = make_nccl_with_windows, .triggered = true, .queues = true},
    {.name = "ucc", .make = make_ucc, .slow = true},
    {.name = "ucc-triggered", .make = make_ucc, .triggered = true, .slow = true},
    {.name = "mpi", .make = make_mpi, .slow = true},
}};

}  // namespace tutti::perftest::compare
