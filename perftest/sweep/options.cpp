#include "sweep/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "common/errors.h"
#include "load/figures.h"
#include "load/matmul.h"
#include "load/pace_flags.h"

namespace tutti::perftest::sweep {
namespace {

using Text = const std::string&;

constexpr int64_t kLargeElements = int64_t{64} << 10;
constexpr int64_t kMaxThreads = 64;  // as of TUTTI_CONCURRENT_TEAMS
constexpr int64_t kLargestWindow = 1024;
constexpr int64_t kProfiledCalls = 5;
constexpr int64_t kMax32Bits = std::numeric_limits<int32_t>::max();

Flag lacking(const char* names, const char* feature) {
  return {names, "VALUE", "", [=](Text) {
            throw UsageError(fmt::format("ucc_perftest's {} is not supported", feature));
          }};
}

// The flags whose defaults depend on others.
struct Given {
  const Collective* collective = nullptr;
  std::optional<MemoryKind> memory;
  std::optional<Mode> mode;
  std::optional<int64_t> first;
  std::optional<int64_t> last;
  std::optional<int64_t> iterations;
  std::optional<int64_t> warmups;
  std::optional<int64_t> threads;
  std::optional<int64_t> window;
  bool overlap = false;
};

std::vector<Flag> flags_for(Options& options, Given& given) {
  CallSpec& spec = options.spec;
  return {
      one_of("-c", "Collective (allreduce)", names_in(kCollectives),
             [&](size_t i) { given.collective = &kCollectives.at(i); }),
      {"-b", "COUNT", "First element count, with K, M or G (128)",
       [&](Text text) { given.first = parse_integer(text); }},
      {"-e", "COUNT", "Last element count (128)",
       [&](Text text) { given.last = parse_integer(text); }},
      {"-f", "FACTOR", "Factor between counts (2)",
       [&](Text text) { options.factor = parse_integer(text, 2); }},
      one_of("-d", "Type (float32)", names_up_to(TUTTI_FLOAT8_E5M2, tutti_type_name),
             [&](size_t i) { spec.type = static_cast<tutti_type_t>(i); }),
      one_of("-o", "Reduction (sum)", names_up_to(TUTTI_BXOR, tutti_op_name),
             [&](size_t i) { spec.op = static_cast<tutti_op_t>(i); }),
      one_of("-m", "Memory (host)", names_in(kMemoryKinds),
             [&](size_t i) { given.memory = kMemoryKinds.at(i); }),
      {"-n", "CALLS", "Timed calls (1000; 200 from 64K elements)",
       [&](Text text) { given.iterations = parse_integer(text, 1, kMax32Bits); }},
      {"-w", "CALLS", "Warm-up calls (100; 20 from 64K elements)",
       [&](Text text) { given.warmups = parse_integer(text, 0, kMax32Bits); }},
      {"-r", "RANK", "Root (0)",
       [&](Text text) { spec.root = static_cast<int32_t>(parse_integer(text, 0, kMax32Bits)); }},
      {"-S", "RANKS", "Move the root on by this much after each call (0)",
       [&](Text text) { options.root_shift = parse_integer(text, 0, kMax32Bits); }},
      switch_for("-i", "In place", spec.in_place),
      switch_for("-p", "Persistent: prepare once, start many times", options.persistent),
      switch_for("-T", "Triggered: call on a CUDA stream", options.triggered),
      switch_for("-F", "Print bus bandwidth too", options.bandwidth),
      switch_for("--registered", "Take the buffers from tutti_alloc, and register them",
                 options.registered),
      one_of("--iteration-mode", "How calls follow each other (isolated)",
             {kModeNames.begin(), kModeNames.end()},
             [&](size_t i) { given.mode = static_cast<Mode>(i); }),
      {"--threads", "COUNT", "Message rate: from 1 to this many threads, on a team each (1)",
       [&](Text text) { given.threads = parse_integer(text, 1, kMaxThreads); }},
      {"--window", "CALLS", "Message rate: the calls that a thread has in flight (16)",
       [&](Text text) { given.window = parse_integer(text, 1, kLargestWindow); }},
      switch_for("--overlap",
                 "Time the call beside and before a matmul (-c allgather -m cuda -b 32M)",
                 given.overlap),
      switch_for("--profile", "Make 5 calls with no warm-up, between the profiler's start and stop",
                 options.profile),
      lacking("-M", "memory mapping"),
      lacking("-N", "number of buffers"),
      lacking("--gen", "size generator"),
  };
}

// Returns the flag that chose it.
std::string choose_kind(Options& options, const Given& given) {
  std::string chosen;
  const auto choose = [&](Kind kind, const char* flag) {
    if (!chosen.empty()) throw UsageError(fmt::format("{} does not go with {}", chosen, flag));
    options.kind = kind;
    chosen = flag;
  };
  if (options.pace) choose(Kind::paced, options.pace->gap ? "--gap" : "--rate");
  if (given.threads || given.window) choose(Kind::rate, given.threads ? "--threads" : "--window");
  if (given.overlap) choose(Kind::overlap, "--overlap");
  return chosen;
}

void fill_in(Options& options, const Given& given) {
  int64_t usual = options.first_count;
  options.threads = given.threads.value_or(options.threads);
  options.window = given.window.value_or(options.window);
  if (options.kind == Kind::rate) {
    options.mode = Mode::streaming;
    options.small.iterations *= 10;
    options.large.iterations = std::max(options.large.iterations, kRounds * options.window);
  }
  if (options.kind == Kind::overlap) {
    options.spec.collective = &kCollectives[TUTTI_ALLGATHER];
    options.memory = kMemoryKinds[1];
    options.mode = Mode::streaming;
    options.triggered = true;
    options.large = {.warmups = 2, .iterations = 20};
    usual = Matmul::kUsualCount;
  }
  if (given.collective) options.spec.collective = given.collective;
  options.memory = given.memory.value_or(options.memory);
  if (options.kind == Kind::sweep) options.mode = given.mode.value_or(options.mode);
  // An end that was left out gives way to the other, and a matmul has one size unless given two.
  if (options.kind == Kind::overlap) usual = given.first.value_or(given.last.value_or(usual));
  options.first_count = given.first.value_or(std::min(usual, given.last.value_or(usual)));
  options.last_count = given.last.value_or(std::max(usual, options.first_count));
  for (Repeats* repeats : {&options.small, &options.large}) {
    if (options.profile) *repeats = {.warmups = 0, .iterations = kProfiledCalls};
    repeats->warmups = given.warmups.value_or(repeats->warmups);
    repeats->iterations = options.pace
                              ? calls_for(*options.pace, given.iterations, repeats->iterations)
                              : given.iterations.value_or(repeats->iterations);
  }
}

void refuse_flags_of_other_kinds(const Options& options, const Given& given,
                                 const std::string& kind) {
  const auto refuse_if = [&](bool present, const char* flag, const char* reason) {
    if (present)
      throw UsageError(fmt::format("{} does not go with {}, which {}", flag, kind, reason));
  };
  if (options.profile && options.small.warmups > 0) {
    throw UsageError("-w does not go with --profile, which has no warm-up");
  }
  if (options.kind == Kind::rate && !options.profile && options.small.iterations < options.window) {
    throw UsageError(
        fmt::format("-n {} cannot fill --window {}", options.small.iterations, options.window));
  }
  if (options.kind == Kind::sweep) return;
  refuse_if(given.mode && given.mode != options.mode, "--iteration-mode",
            "orders the calls itself");
  refuse_if(options.bandwidth, "-F", "has columns of its own");
  refuse_if(options.pace && options.profile, "--profile", "calibrates the ranks' clocks");
  if (options.kind != Kind::overlap) return;
  refuse_if(options.persistent, "-p", "makes plain calls");
  refuse_if(options.root_shift != 0, "-S", "multiplies one rank's output");
  const Collective& collective = *options.spec.collective;
  refuse_if(options.spec.in_place && collective.output.blocks(2) < collective.input.blocks(2), "-i",
            "needs an output buffer, and in place this collective has none");
  if (options.spec.type != TUTTI_FLOAT32 || options.memory.memory == TUTTI_MEMORY_HOST) {
    throw UsageError("--overlap takes float32 in GPU memory");
  }
}

void refuse_contradictions(const Options& options) {
  if (options.first_count > options.last_count) {
    throw UsageError(fmt::format("-b {} is above -e {}", options.first_count, options.last_count));
  }
  if (options.on_stream() && options.memory.memory == TUTTI_MEMORY_HOST) {
    throw UsageError(fmt::format("{} needs a stream, so -m cuda or -m cuda-mng",
                                 options.triggered ? "-T" : "--iteration-mode graph"));
  }
  if (options.registered && options.memory.memory != TUTTI_MEMORY_CUDA) {
    throw UsageError("--registered needs -m cuda");
  }
  if (options.spec.in_place && options.spec.collective->id == TUTTI_SEND) {
    throw UsageError("-i does not go with sendrecv, whose buffers may not overlap");
  }
  if (options.persistent && options.mode == Mode::graph) {
    throw UsageError("-p does not go with --iteration-mode graph, which replays its calls already");
  }
}

}  // namespace

std::vector<CallSpec> Options::specs() const {
  std::vector<CallSpec> rows;
  if (!spec.collective->has_data()) return {spec};
  for (int64_t count = first_count; count <= last_count;) {
    rows.push_back(spec);
    rows.back().count = count;
    if (count > last_count / factor) break;
    count = std::max<int64_t>(1, count * factor);
  }
  return rows;
}

std::vector<int32_t> Options::roots(int32_t ranks) const {
  if (!spec.collective->rooted()) return {0};
  if (spec.root >= ranks) {
    throw UsageError(fmt::format("-r {}: the last rank is {}", spec.root, ranks - 1));
  }
  std::vector<int32_t> cycle;
  int32_t root = spec.root;
  do {
    cycle.push_back(root);
    root = static_cast<int32_t>((root + root_shift) % ranks);
  } while (root != spec.root);
  return cycle;
}

Repeats Options::repeats(const CallSpec& row, int32_t ranks) const {
  const int64_t elements = row.count * (row.collective->has_blocks() ? ranks : 1);
  return elements < kLargeElements ? small : large;
}

std::optional<Options> parse_options(int argc, const char* const* argv,
                                     const std::vector<Flag>& others) {
  Options options;
  Given given;
  PaceFlags pace;
  Usage usage{.program = "tutti_perftest",
              .purpose =
                  "Times one collective over a range of sizes, and checks its results.\n"
                  "With --tune FILE it writes a tuning file instead; see --tune --help.",
              .flags = flags_for(options, given)};
  pace.add_to(usage.flags);
  usage.flags.insert(usage.flags.end(), others.begin(), others.end());
  if (!parse_flags(usage, argc, argv)) return std::nullopt;
  options.pace = pace.pace();
  const std::string kind = choose_kind(options, given);
  fill_in(options, given);
  refuse_flags_of_other_kinds(options, given, kind);
  refuse_contradictions(options);
  return options;
}

}  // namespace tutti::perftest::sweep
