// Reductions on the CPU: in the order of the inputs, small floats in float, one rounding.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "support/vocabulary.h"

namespace tutti {

struct ReduceSpec {
  tutti_type_t type;
  tutti_op_t op;
  double scale;
};

inline constexpr EnumSet kLogicalOps = set_of(TUTTI_LAND, TUTTI_LOR, TUTTI_LXOR);

constexpr bool is_integer(tutti_type_t type) { return type <= TUTTI_INT64; }

constexpr EnumSet ops_of(tutti_type_t type) {
  constexpr EnumSet kCommon = set_of(TUTTI_SUM, TUTTI_MIN, TUTTI_MAX, TUTTI_AVG);
  if (is_integer(type)) return kAllOps & ~set_of(TUTTI_SCALED_SUM);
  if (type <= TUTTI_FLOAT64) return kCommon | set_of(TUTTI_PROD, TUTTI_SCALED_SUM);
  return kCommon;
}

// A set of pairs of a type and one of its ops.
struct ReduceSet {
  std::array<EnumSet, kTypeNames.size()> ops{};  // by type

  // `ops_for` gives a type's ops.
  template <class OpsFor>
  static constexpr ReduceSet of(OpsFor ops_for) {
    ReduceSet reductions;
    for (size_t each = 0; each < reductions.ops.size(); ++each) {
      const auto type = static_cast<tutti_type_t>(each);
      reductions.ops[each] = ops_for(type) & ops_of(type);
    }
    return reductions;
  }
  constexpr bool has(const ReduceSpec& reduction) const {
    return contains(ops[reduction.type], reduction.op);
  }
  std::vector<ReduceSpec> list() const {
    std::vector<ReduceSpec> all;
    for (size_t pair = 0; pair < ops.size() * kOpNames.size(); ++pair) {
      const ReduceSpec each{static_cast<tutti_type_t>(pair / kOpNames.size()),
                            static_cast<tutti_op_t>(pair % kOpNames.size())};
      if (has(each)) all.push_back(each);
    }
    return all;
  }
  constexpr ReduceSet operator&(const ReduceSet& other) const {
    return of([&](tutti_type_t type) { return ops[type] & other.ops[type]; });
  }
};

inline constexpr ReduceSet kAllReductions = ReduceSet::of(ops_of);

// Scales, as every rank computes them whatever its floating-point mode.
double scale_of_average(int ranks);
float narrow_scale(double scale);

// Any alignment, and any floating-point mode. `output` may be one of the inputs.
void host_reduce(const ReduceSpec& how, std::span<const std::byte* const> inputs, std::byte* output,
                 size_t bytes);

}  // namespace tutti
