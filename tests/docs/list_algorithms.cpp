// Prints the transports' tables for scripts/reference: a line for each algorithm, with tabs between
// its fields.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tl/list.h"

using namespace tutti;

namespace {

template <class Names>
std::string members_of(EnumSet set, const Names& names) {
  std::vector<std::string_view> members;
  for (size_t i = 0; i < names.size(); ++i) {
    if (contains(set, static_cast<int32_t>(i))) members.push_back(names[i]);
  }
  return fmt::format("{}", fmt::join(members, ","));
}

}  // namespace

int main() {
  for (const TransportTraits& transport : default_platform().traits()) {
    for (const AlgorithmTraits& each : transport.algorithms) {
      const uint64_t most = each.max_bytes_on(2);
      std::string limit = most == AlgorithmTraits{}.max_bytes_per_rank ? "" : format_bytes(most);
      if (each.max_bytes_by_size)
        limit += fmt::format(" on 2 ranks, and {} on 8,", format_bytes(each.max_bytes_on(8)));
      fmt::print("{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\n", transport.name, transport.numbered,
                 each.name, each.aliases, members_of(each.collectives, kCallNames),
                 members_of(each.memories, kMemoryNames), each.tune, limit, each.reproducible);
    }
  }
}
