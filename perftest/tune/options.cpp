#include "tune/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "common/errors.h"

namespace tutti::perftest::tune {
namespace {

using Text = const std::string&;

// Send and recv are left out, since each pair of ranks chooses for itself.
constexpr auto kTunable = std::span(kCollectives).first<TUTTI_SEND>();
constexpr int64_t kLargestBuffer = int64_t{1} << 40;

std::vector<Flag> flags_for(Options& options) {
  return {
      {"--tune", "FILE", "The tuning file to write, for TUTTI_TUNE_FILE",
       [&](Text text) { options.file = text; }},
      {"--budget", "SECONDS", "Time for the whole run, with its set-up (60)",
       [&](Text text) {
         options.budget = parse_bare_seconds(text);
         if (options.budget == 0) throw UsageError("must be above 0");
       }},
      some_of("-c", "Collectives (all)", names_in(kTunable),
              [&](const std::set<size_t>& chosen) {
                for (const size_t i : chosen) options.collectives.push_back(&kTunable[i]);
              }),
      some_of("-m", "Memory kinds (all that this team can use)", names_in(kTunableMemory),
              [&](const std::set<size_t>& chosen) {
                for (const size_t i : chosen) options.memories.push_back(kTunableMemory[i]);
              }),
      {"--smallest", "BYTES", "Bytes in a call's larger buffer, with K, M or G (16)",
       [&](Text text) { options.smallest = parse_integer(text, 1, kLargestBuffer); }},
      {"--largest", "BYTES", "The same (16M on the host, 64M on a GPU)",
       [&](Text text) { options.largest = parse_integer(text, 1, kLargestBuffer); }},
      one_of("-d", "Type (float32)", names_up_to(TUTTI_FLOAT8_E5M2, tutti_type_name),
             [&](size_t i) { options.type = static_cast<tutti_type_t>(i); }),
      one_of("--form", "How calls on a GPU are timed (mixed)",
             {kFormNames.begin(), kFormNames.end()},
             [&](size_t i) { options.form = static_cast<Form>(i); }),
  };
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv, std::vector<Flag> more) {
  Options options;
  Usage usage{
      .program = "tutti_perftest",
      .purpose = "With --tune: times every candidate on this team, and writes a tuning file.",
      .flags = flags_for(options)};
  std::ranges::move(more, std::back_inserter(usage.flags));
  // --tune would take a --help that follows it for its file.
  const std::array<const char*, 2> help{argv[0], "--help"};
  const bool asks = std::any_of(
      argv, argv + argc, [](std::string_view word) { return word == "--help" || word == "-h"; });
  if (!parse_flags(usage, asks ? 2 : argc, asks ? help.data() : argv)) return std::nullopt;
  if (options.file.empty() || options.file.starts_with('-')) {
    throw UsageError("--tune needs the name of the file to write");
  }
  if (options.largest && options.smallest > options.largest) {
    throw UsageError(
        fmt::format("--smallest {} is above --largest {}", *options.smallest, *options.largest));
  }
  if (options.collectives.empty()) {
    for (const Collective& each : kTunable) options.collectives.push_back(&each);
  }
  return options;
}

}  // namespace tutti::perftest::tune
