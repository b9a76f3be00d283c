// tutti_compare's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/flags.h"
#include "common/test_case.h"
#include "compare/backend_table.h"
#include "load/schedule.h"

namespace tutti::perftest::compare {

struct Options {
  std::vector<const Collective*> collectives{&kCollectives[TUTTI_ALLGATHER]};
  tutti_type_t type = TUTTI_FLOAT32;
  MemoryKind memory = kMemoryKinds[1];
  std::vector<BackendEntry> backends{kBackends.begin(), kBackends.end()};
  std::vector<Mode> modes;
  std::vector<int64_t> sizes;  // bytes in one rank's input
  int64_t slow_limit = 4 << 20;
  int64_t row_length = 4096;
  bool same_input = false;
  bool registered = false;
  bool through_mpi = false;
  std::optional<Pace> pace;
  int64_t paced_calls = 0;

  bool on_host() const { return memory.memory == TUTTI_MEMORY_HOST; }
  bool has_matmul() const { return any_has_matmul(modes); }
  // Whether the input is written before each call.
  bool fresh_in(const BackendEntry& entry, Mode mode) const;
  std::vector<Mode> modes_of(const BackendEntry& entry) const;
  std::vector<CallSpec> specs_for(const BackendEntry& entry, const Collective& collective,
                                  int32_t ranks) const;
};

// Empty after --help or --version. It also takes the flags in `others`.
std::optional<Options> parse_options(int argc, const char* const* argv,
                                     const std::vector<Flag>& others);

}  // namespace tutti::perftest::compare
