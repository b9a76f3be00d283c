// Some rounds of all the candidates at one size.
#pragma once

#include "tune/arena.h"

namespace tutti::perftest::tune {

struct Site {
  World& world;
  Budget& budget;
  const Maps& maps;
  Arena& arena;
  tutti_type_t type;
};

// Collective. The first visit checks each candidate and adds the point, unless the budget ends
// first. Throws a UsageError if no candidate can run the call rightly.
void visit(const Site& site, Series& series, int64_t count);

}  // namespace tutti::perftest::tune
