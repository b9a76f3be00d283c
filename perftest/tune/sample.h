// Some rounds of all the candidates at one size.
#pragma once

#include "tune/candidate_teams.h"

namespace tutti::perftest::tune {

struct TunerContext {
  World& world;
  Budget& budget;
  const Maps& maps;
  CandidateTeams& teams;
  tutti_type_t type;
};

// Collective. The first sample checks each candidate and adds the point, unless the budget ends
// first. Throws a UsageError if no candidate can run the call rightly.
void sample(const TunerContext& context, Series& series, int64_t count);

}  // namespace tutti::perftest::tune
