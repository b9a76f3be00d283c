// What the peers share in translating a tutti_call_t into their own types and counts.
#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <array>
#include <cstdint>

#include "common/collectives.h"
#include "compare/backend.h"

namespace tutti::perftest::compare {

template <class Theirs>
struct TypeName {
  tutti_type_t ours;
  Theirs theirs;
};

template <class Theirs, size_t kRows>
Theirs translate(tutti_type_t type, const std::array<TypeName<Theirs>, kRows>& names) {
  for (const TypeName<Theirs>& name : names) {
    if (name.ours == type) return name.theirs;
  }
  throw Unsupported(fmt::format("it has no {}", tutti_type_name(type)));
}

// Elements in one rank's block. A TestCase sets the input's count also where a rank has no input.
inline int64_t block_count(const tutti_call_t& call, int32_t ranks) {
  const bool divided = kCollectives.at(call.collective).input.block_for_each_rank;
  return divided ? call.input.count / ranks : call.input.count;
}

}  // namespace tutti::perftest::compare
