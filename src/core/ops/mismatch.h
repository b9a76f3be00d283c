// Says how two ranks' calls differ.
#pragma once

#include <span>

#include "core/ops/signature.h"
#include "support/error.h"

namespace tutti {

// For a call on a SubTeam that is a step of the `given` one. Ranks compare all of that through it,
// so it has that one's count and digest.
Signature step_of(const Signature& given, tutti_collective_t collective, int root, tutti_op_t op);

// Its error message names both ranks, and the first field in which they differ.
struct Mismatch : Error {
  Mismatch(int rank, const Header& expected, int peer, const Header& sent);

  // Between the ranks of a team that has the two at these places.
  Mismatch in_team(std::span<const int> ranks) const {
    return {ranks[rank], expected, ranks[peer], sent};
  }

  int rank;
  Header expected;
  int peer;
  Header sent;
};

// For what `peer` has sent in a call that ran ahead, and that `rank` has passed without taking it.
[[noreturn]] void fail_by_leftover(int rank, int peer, const Signature& sent);

// For two calls as the flight recorder holds them, with the kind of memory in place of the
// protocol.
[[noreturn]] void fail_by_difference(std::string_view team, uint64_t number, int rank,
                                     Header expected, int peer, Header sent);

}  // namespace tutti
