// tutti_compare's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/problem.h"
#include "compare/lineup.h"

namespace tutti::perftest::compare {

struct Options {
  std::vector<const Collective*> collectives{&kCollectives[TUTTI_ALLGATHER]};
  tutti_type_t type = TUTTI_FLOAT32;
  MemoryKind memory = kMemoryKinds[1];
  std::vector<Entry> lineup{kLineup.begin(), kLineup.end()};
  std::vector<Mode> modes{kModes.begin(), kModes.end()};
  // Bytes in one rank's input.
  std::vector<int64_t> sizes{16,      1 << 10, 16 << 10, 128 << 10,
                             1 << 20, 4 << 20, 16 << 20, 64 << 20};
  int64_t slow_limit = 4 << 20;
  bool registered = false;
  bool through_mpi = false;
  bool matmul = false;

  std::vector<Mode> modes_of(const Entry& entry) const;
  std::vector<Question> questions_for(const Entry& entry, const Collective& collective,
                                      int32_t ranks) const;
};

// Empty after --help or --version.
std::optional<Options> parse_options(int argc, const char* const* argv);

}  // namespace tutti::perftest::compare
