#include "compare/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "common/errors.h"
#include "load/latency.h"
#include "load/pace_flags.h"

namespace tutti::perftest::compare {
namespace {

using Text = const std::string&;

std::vector<int64_t> parse_sizes(Text list) {
  std::set<int64_t> sizes;
  for (Text word : split_at_commas(list)) sizes.insert(parse_integer(word, 1));
  return {sizes.begin(), sizes.end()};
}

std::vector<Flag> flags_for(Options& options) {
  Words types;
  for (const tutti_type_t type : kTypes) types.emplace_back(tutti_type_name(type));
  std::vector<const Collective*> known;
  known.reserve(kCollectives.size() + kFusedCollectives.size());
  for (const Collective& each : kCollectives) known.push_back(&each);
  for (const Collective& each : kFusedCollectives) known.push_back(&each);
  Words names;
  names.reserve(known.size());
  for (const Collective* each : known) names.emplace_back(each->name);
  return {
      some_of("-c,--collectives", "Collectives (allgather)", names,
              [&options, known](const std::set<size_t>& chosen) {
                options.collectives.clear();
                for (const size_t i : chosen) options.collectives.push_back(known.at(i));
              }),
      one_of("-d,--type", "Type (float32)", types, [&](size_t i) { options.type = kTypes.at(i); }),
      one_of("-m,--memory", "Memory (cuda)", {"host", "cuda"},
             [&](size_t i) { options.memory = kMemoryKinds.at(i); }),
      some_of("--peers", "Who runs besides Tutti, which always does (all)", names_in(kBackends),
              [&](const std::set<size_t>& chosen) {
                options.backends.clear();
                for (size_t i = 0; i < kBackends.size(); ++i) {
                  if (kBackends.at(i).role == Role::ours || chosen.contains(i)) {
                    options.backends.push_back(kBackends.at(i));
                  }
                }
              }),
      some_of("--modes", "Modes (the first three; paced with --gap or --rate)",
              {kModeNames.begin(), kModeNames.end()},
              [&](const std::set<size_t>& chosen) {
                options.modes.clear();
                for (const size_t i : chosen) options.modes.push_back(static_cast<Mode>(i));
              }),
      {"--sizes", "LIST",
       "Bytes in one rank's input (16,1K,16K,128K,1M,4M,16M,64M; 128M with a matmul; 16,16K paced)",
       [&](Text list) { options.sizes = parse_sizes(list); }},
      {"--slow-limit", "BYTES", "The largest size for UCC and MPI (4M)",
       [&](Text text) { options.slow_limit = parse_integer(text); }},
      {"--row-length", "COUNT", "Elements in a row of a fused call (4096)",
       [&](Text text) {
         options.row_length = parse_integer(text, 1, TUTTI_MAX_ROW_LENGTH);
         if (options.row_length % 8 != 0) throw UsageError("must be a multiple of 8");
       }},
      switch_for("--same-input", "Repeat one call on one input, which nothing writes in between",
                 options.same_input),
      switch_for("--registered", "Tutti's buffers come from tutti_alloc, and are registered",
                 options.registered),
      switch_for("--through-mpi", "Tutti is called through MPI, by its Open MPI component",
                 options.through_mpi),
      {"--calls", "CALLS", "Paced calls of each size (two seconds' worth, 1000 at most)",
       [&](Text text) { options.paced_calls = parse_integer(text, 1, 1 << 30); }},
  };
}

// What was left out follows from the modes, and they from the pace.
void fill_in(Options& options) {
  if (options.modes.empty() && options.pace) options.modes = {Mode::paced};
  if (options.modes.empty()) options.modes.assign(kPlainModes.begin(), kPlainModes.end());
  if ((options.modes.back() == Mode::paced) != options.pace.has_value()) {
    throw UsageError(options.pace
                         ? "--gap and --rate are for the paced mode, which --modes leaves out"
                         : "--modes paced needs --gap or --rate");
  }
  if (options.pace) {
    const auto wanted = options.paced_calls > 0 ? std::optional(options.paced_calls) : std::nullopt;
    options.paced_calls = calls_for(*options.pace, wanted, kCallsForP99);
  } else if (options.paced_calls > 0) {
    throw UsageError("--calls needs --gap or --rate");
  }
  if (!options.sizes.empty()) return;
  options.sizes = parse_sizes(options.pace ? "16,16K" : "16,1K,16K,128K,1M,4M,16M,64M");
  if (options.has_matmul()) options.sizes = {Matmul::kUsualCount * int64_t{sizeof(float)}};
}

// Checks the fused calls, and drops the rows that would have nothing to show.
void fit_backends(Options& options) {
  const auto fused = std::ranges::find_if(options.collectives, &Collective::fused);
  const bool any_fused = fused != options.collectives.end();
  if (any_fused && (options.through_mpi || options.has_matmul())) {
    throw UsageError(fmt::format("-c {}: a fused call goes neither through MPI nor with a matmul",
                                 (*fused)->name));
  }
  if (any_fused && options.type != TUTTI_FLOAT16 && options.type != TUTTI_BFLOAT16 &&
      options.type != TUTTI_FLOAT32) {
    throw UsageError(fmt::format("-c {}: a fused call takes float16, bfloat16 or float32, not {}",
                                 (*fused)->name, tutti_type_name(options.type)));
  }
  std::erase_if(options.backends, [&](const BackendEntry& each) {
    return each.role == Role::writer ? options.modes_of(each).empty()
                                     : each.fused_only && !any_fused;
  });
}

}  // namespace

bool Options::fresh_in(const BackendEntry& entry, Mode mode) const {
  if (same_input || entry.role == Role::floor) return false;
  return on_host() ? mode == Mode::blocking : mode == Mode::stream || mode == Mode::graph;
}

std::vector<Mode> Options::modes_of(const BackendEntry& entry) const {
  const bool has_stream = !on_host();
  const auto has = [&](Mode mode) {
    if (entry.role == Role::writer) return fresh_in(entry, mode);
    if (waits_for_each(mode)) return has_stream || !entry.triggered;
    if (!pairing_of(mode)) return has_stream && entry.queues;
    return entry.role == Role::ours ? entry.queues : entry.role == Role::peer && entry.triggered;
  };
  std::vector<Mode> served;
  std::ranges::copy_if(modes, std::back_inserter(served), has);
  return served;
}

std::vector<CallSpec> Options::specs_for(const BackendEntry& entry, const Collective& collective,
                                         int32_t ranks) const {
  // In place, since the bcast of UCC and of MPI has one buffer, and all are to do the same work.
  CallSpec spec{.collective = &collective, .type = type, .in_place = collective.id == TUTTI_BCAST};
  if (entry.fused_only && !collective.fused()) return {};
  if (!collective.has_data()) return {spec};
  if (collective.fused()) spec.row_length = row_length;
  const int64_t unit = std::max<int64_t>(spec.row_length, 1);
  const int64_t step =
      unit * static_cast<int64_t>(tutti_type_size(type)) * collective.input.blocks(ranks);
  std::vector<CallSpec> specs;
  for (const int64_t bytes : sizes) {
    if (entry.slow && bytes > slow_limit) break;
    const int64_t count = ((bytes - 1) / step + 1) * unit;
    if (count == spec.count) continue;  // it rounds up to the size before
    spec.count = count;
    specs.push_back(spec);
  }
  return specs;
}

std::optional<Options> parse_options(int argc, const char* const* argv,
                                     const std::vector<Flag>& others) {
  Options options;
  PaceFlags pace;
  Usage usage{.program = "tutti_compare",
              .purpose = "Times Tutti and its peers in one loop, and prints the ratios.",
              .version_note = "\npeers:" TUTTI_PEER_NAMES,
              .flags = flags_for(options)};
  pace.add_to(usage.flags);
  usage.flags.insert(usage.flags.end(), others.begin(), others.end());
  if (!parse_flags(usage, argc, argv)) return std::nullopt;
  options.pace = pace.pace();
  fill_in(options);
  if (options.has_matmul() &&
      (options.through_mpi || options.type != TUTTI_FLOAT32 || options.on_host())) {
    throw UsageError("--modes: the matmul takes float32 in GPU memory, and not --through-mpi");
  }
  if (options.registered && options.on_host()) throw UsageError("--registered is for GPU memory");
  fit_backends(options);
  if (options.through_mpi) {
    std::erase_if(options.backends,
                  [](const BackendEntry& each) { return each.role == Role::ours; });
    options.backends.insert(options.backends.begin(),
                            {"tutti", make_tutti_through_mpi, Role::ours});
  }
  if (options.modes_of(options.backends.front()).empty()) {
    throw UsageError(fmt::format("--modes: {} has only the blocking and paced modes",
                                 options.through_mpi ? "MPI" : "host memory"));
  }
  for (const int64_t bytes : options.sizes) {
    if (bytes % tutti_type_size(options.type) == 0) continue;
    throw UsageError(fmt::format("--sizes: {} bytes are not a whole number of {} elements", bytes,
                                 tutti_type_name(options.type)));
  }
  return options;
}

}  // namespace tutti::perftest::compare
