#include "compare/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/errors.h"
#include "common/flags.h"

namespace tutti::perftest::compare {
namespace {

using Text = const std::string&;

// `take` gets the indices of the chosen, in order and each once.
Flag some_of(const char* names, const char* help, const Words& choices,
             const std::function<void(const std::set<size_t>&)>& take) {
  return {names, "LIST", fmt::format("{}: {}", help, join(choices)), [=](Text list) {
            std::set<size_t> chosen;
            for (Text word : split_at_commas(list)) chosen.insert(parse_choice(word, choices));
            take(chosen);
          }};
}

std::vector<int64_t> parse_sizes(Text list) {
  std::set<int64_t> sizes;
  for (Text word : split_at_commas(list)) sizes.insert(parse_number(word, 1));
  return {sizes.begin(), sizes.end()};
}

std::vector<Flag> flags_for(Options& options) {
  Words types;
  for (const tutti_type_t type : kTypes) types.emplace_back(tutti_type_name(type));
  return {
      some_of("-c,--collectives", "Collectives (allgather)", names_in(kCollectives),
              [&](const std::set<size_t>& chosen) {
                options.collectives.clear();
                for (const size_t i : chosen) options.collectives.push_back(&kCollectives.at(i));
              }),
      {"-d,--type", "NAME", fmt::format("Type (float32): {}", join(types)),
       [&options, types](Text word) { options.type = kTypes.at(parse_choice(word, types)); }},
      {"-m,--memory", "NAME", "Memory (cuda): host, cuda",
       [&](Text word) { options.memory = kMemoryKinds.at(parse_choice(word, {"host", "cuda"})); }},
      some_of("--peers", "Who runs besides Tutti, which always does (all)", names_in(kLineup),
              [&](const std::set<size_t>& chosen) {
                options.lineup.clear();
                for (size_t i = 0; i < kLineup.size(); ++i) {
                  if (kLineup.at(i).role == Role::ours || chosen.contains(i)) {
                    options.lineup.push_back(kLineup.at(i));
                  }
                }
              }),
      some_of("--modes", "Modes (all)", {kModeNames.begin(), kModeNames.end()},
              [&](const std::set<size_t>& chosen) {
                options.modes.clear();
                for (const size_t i : chosen) options.modes.push_back(kModes.at(i));
              }),
      {"--sizes", "LIST", "Bytes in one rank's input (16,1K,16K,128K,1M,4M,16M,64M)",
       [&](Text list) { options.sizes = parse_sizes(list); }},
      {"--slow-limit", "BYTES", "The largest size for UCC and MPI (4M)",
       [&](Text text) { options.slow_limit = parse_number(text); }},
      {"--registered", "", "Tutti's buffers come from tutti_alloc, and are registered",
       [&](Text) { options.registered = true; }},
      {"--through-mpi", "", "Tutti is called through MPI, by its Open MPI component",
       [&](Text) { options.through_mpi = true; }},
      {"--matmul", "", "Calls are queued as PyTorch does it, each with a matmul of its output",
       [&](Text) { options.matmul = true; }},
  };
}

}  // namespace

std::vector<Mode> Options::modes_of(const Entry& entry) const {
  if (matmul) {
    const bool takes_part = entry.queues || (entry.triggered && entry.role == Role::peer);
    return takes_part ? std::vector{Mode::stream} : std::vector<Mode>{};
  }
  const bool has_stream = memory.memory != TUTTI_MEMORY_HOST;
  std::vector<Mode> served = modes;
  std::erase_if(served, [&](Mode mode) {
    return mode == Mode::blocking ? entry.triggered && !has_stream : !entry.queues || !has_stream;
  });
  return served;
}

std::vector<Question> Options::questions_for(const Entry& entry, const Collective& collective,
                                             int32_t ranks) const {
  // In place, since the bcast of UCC and of MPI has one buffer, and all are to do the same work.
  Question question{
      .collective = &collective, .type = type, .in_place = collective.id == TUTTI_BCAST};
  if (!collective.has_data()) return {question};
  const int64_t step = static_cast<int64_t>(tutti_type_size(type)) * collective.input.blocks(ranks);
  std::vector<Question> questions;
  for (const int64_t bytes : sizes) {
    if (entry.slow && bytes > slow_limit) break;
    const int64_t count = (bytes - 1) / step + 1;
    if (count == question.count) continue;  // it rounds up to the size before
    question.count = count;
    questions.push_back(question);
  }
  return questions;
}

std::optional<Options> parse_options(int argc, const char* const* argv) {
  Options options;
  const Usage usage{.program = "tutti_compare",
                    .purpose = "Times Tutti and its peers in one loop, and prints the ratios.",
                    .version_note = "\npeers:" TUTTI_PEER_NAMES,
                    .flags = flags_for(options)};
  if (!parse_flags(usage, argc, argv)) return std::nullopt;
  if (options.matmul && (options.through_mpi || options.type != TUTTI_FLOAT32 ||
                         options.memory.memory == TUTTI_MEMORY_HOST)) {
    throw Refusal("--matmul takes float32 in GPU memory, and does not go with --through-mpi");
  }
  if (options.through_mpi) {
    std::erase_if(options.lineup, [](const Entry& each) { return each.role == Role::ours; });
    options.lineup.insert(options.lineup.begin(), {"tutti", make_tutti_through_mpi, Role::ours});
  }
  if (options.modes_of(options.lineup.front()).empty()) {
    throw Refusal(fmt::format("--modes: {} has the blocking mode alone",
                              options.through_mpi ? "MPI" : "host memory"));
  }
  for (const int64_t bytes : options.sizes) {
    if (bytes % tutti_type_size(options.type) == 0) continue;
    throw Refusal(fmt::format("--sizes: {} bytes are not a whole number of {} elements", bytes,
                              tutti_type_name(options.type)));
  }
  return options;
}

}  // namespace tutti::perftest::compare
