// tutti_info: prints the topology, the settings, the score map, one call's choice and advice, reads
// a job's records, watches running jobs, or measures the links. See tuning.md, troubleshooting.md,
// slow-ranks.md and measuring.md in docs/guide.
#include <fmt/core.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "launcher_rank.h"
#include "links/measure.h"
#include "links/report.h"
#include "links/verdict.h"
#include "whole_file.h"

#ifdef TUTTI_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct Options {
  bool topology = false;
  bool settings = false;
  bool score_map = false;
  bool advice = false;
  bool links = false;
  bool team = false;
  bool mps = false;
  int ranks = 0;
  std::string collective;  // to explain
  std::vector<std::string> memories = {"host", "cuda"};
  uint64_t bytes = 1 << 20;
  std::string topology_file;
  std::string save;
  std::vector<std::string> records;
  std::string trace;
  bool watch = false;
  bool once = false;
  std::string format = "text";
  std::string output = "-";
};

template <class Value>
std::vector<std::string> names_from(Value first, const char* (*name_of)(Value)) {
  std::vector<std::string> names;
  while (const char* name = name_of(static_cast<Value>(first + names.size()))) {
    names.emplace_back(name);
  }
  return names;
}

auto collective_names() { return names_from(TUTTI_ALLGATHER, tutti_collective_name); }
auto memory_names() { return names_from(TUTTI_MEMORY_HOST, tutti_memory_name); }

int32_t place_of(std::string_view name, const auto& names) {
  return static_cast<int32_t>(std::ranges::find(names, name) - names.begin());
}

using Team = std::unique_ptr<tutti_team_t, decltype(&tutti_team_destroy)>;

void check(tutti_status_t status) {
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
}

// As programs deal a host's GPUs to its ranks; -1 if there is none.
int own_gpu() {
#ifdef TUTTI_WITH_CUDA
  if (int gpus = 0; cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0)
    return tutti::launcher_local_rank() % gpus;
#endif
  return -1;
}

// Set-up can drop algorithms, so only a prepared team's map is the one that its calls will use.
Team join_team() {
  tutti_team_options_t options = tutti_team_defaults();
  options.device = own_gpu();
  tutti_team_t* created = nullptr;
  check(tutti_team_create(&options, &created));
  Team team(created, tutti_team_destroy);
  for (const tutti_memory_t memory : {TUTTI_MEMORY_HOST, TUTTI_MEMORY_CUDA}) {
    // Where nothing can run, the map says why.
    const tutti_status_t status = tutti_team_prepare(team.get(), memory);
    if (status != TUTTI_ERROR_UNSUPPORTED) check(status);
  }
  return team;
}

std::string report(tutti_query_t query, const Options& options, tutti_team_t* team) {
  query.team = team;
  query.ranks = options.ranks;
  query.mps = options.mps ? 1 : 0;
  if (!options.topology_file.empty()) query.topology_file = options.topology_file.c_str();
  std::vector<const char*> records(options.records.size() + 1);
  for (size_t i = 0; i < options.records.size(); ++i) records[i] = options.records[i].c_str();
  query.records = records.data();
  const char* text = nullptr;
  check(tutti_report(&query, &text));
  return text;
}

std::string report(tutti_topic_t topic, const Options& options, tutti_team_t* team) {
  tutti_query_t query = tutti_query_of(topic);
  if (topic != TUTTI_TOPIC_CHOICE) return report(query, options, team);
  query.collective =
      static_cast<tutti_collective_t>(place_of(options.collective, collective_names()));
  query.bytes = options.bytes;
  std::string text;
  for (const std::string& memory : options.memories) {
    query.memory =
        static_cast<tutti_memory_t>(TUTTI_MEMORY_HOST + place_of(memory, memory_names()));
    text += (text.empty() ? "" : "\n") + report(query, options, team);
  }
  return text;
}

void flush_output() {
  if (std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

// Returns the exit status.
int print_links(const Options& options) {
  namespace links = tutti::links;
  if (options.ranks < 0 || options.ranks > links::kMaxRanks) {
    throw CLI::ValidationError(fmt::format("--links takes 1 to {} ranks", links::kMaxRanks));
  }
#ifdef TUTTI_WITH_CUDA
  const links::Survey survey =
      links::measure(links::make_cuda_probe(), {options.ranks, options.topology_file});
#else
  const links::Survey survey{.why_no_gpus = "this build has no CUDA"};
#endif
  fmt::print("{}", links::report_on(survey));
  flush_output();
  // CUDA's exit handlers would wait for the thread that is stuck in it.
  if (survey.is_stuck) std::_Exit(links::verdict_on(survey));
  return links::verdict_on(survey);
}

void write_to(const std::string& file, const std::string& text) {
  file == "-" ? fmt::print("{}", text) : tutti::write_whole(file, text);
}

// Each report takes a second, and covers that.
void watch(const Options& options) {
  const tutti_topic_t topic = options.format == "json"         ? TUTTI_TOPIC_JOBS_JSON
                              : options.format == "prometheus" ? TUTTI_TOPIC_JOBS_PROMETHEUS
                                                               : TUTTI_TOPIC_JOBS;
  const bool redraws = !options.once && options.output == "-" && isatty(STDOUT_FILENO) != 0;
  for (bool is_first = true; is_first || !options.once; is_first = false) {
    const std::string text = report(topic, options, nullptr);
    constexpr std::string_view kClearScreen = "\x1b[H\x1b[2J";
    if (options.output == "-") fmt::print("{}", redraws ? kClearScreen : is_first ? "" : "\n");
    write_to(options.output, text);
    flush_output();
  }
}

void print_reports(const Options& options, tutti_team_t* team) {
  const bool records = !options.records.empty() && options.trace.empty();
  const bool explains = !options.collective.empty();
  const int reports =
      options.topology + options.settings + options.score_map + explains + options.advice + records;
  const bool all = reports == 0 && options.save.empty() && options.trace.empty();
  const bool headed = all || reports > 1;
  const auto section = [&](bool wanted, const char* heading, tutti_topic_t topic) {
    if (!wanted) return;
    const std::string text = report(topic, options, team);
    if (headed) fmt::print("\n== {} ==\n", heading);
    fmt::print("{}", text);
  };
  if (headed) fmt::print("Tutti {}\n", tutti_version());
  section(all || options.topology, "Topology", TUTTI_TOPIC_TOPOLOGY);
  section(all || options.settings, "Settings", TUTTI_TOPIC_SETTINGS);
  section(all || options.score_map, "Score map", TUTTI_TOPIC_SCORE_MAP);
  section(explains, "Choice", TUTTI_TOPIC_CHOICE);
  section(all || options.advice, "What costs speed", TUTTI_TOPIC_ADVICE);
  section(records, "Records", TUTTI_TOPIC_RECORDS);

  if (!options.save.empty())
    write_to(options.save, report(TUTTI_TOPIC_TOPOLOGY_FILE, options, team));
  if (!options.trace.empty()) write_to(options.trace, report(TUTTI_TOPIC_TRACE, options, team));
  flush_output();
}

void declare_explain(CLI::App& app, Options& options) {
  const auto one_of = [](const std::vector<std::string>& names) {
    return CLI::IsMember(names, CLI::ignore_case, CLI::ignore_underscore).description("");
  };
  CLI::Option* explain = app.add_option("-e,--explain", options.collective,
                                        "Print what runs one call, and why not the others")
                             ->type_name("COLLECTIVE")
                             ->transform(one_of(collective_names()));
  app.add_option("-m,--memory", options.memories,
                 "Its memory: host, cuda or cuda_managed (default: the first two)")
      ->type_name("KIND")
      ->delimiter(',')
      ->transform(one_of(memory_names()))
      ->needs(explain);
  app.add_option("--size", options.bytes,
                 "Its size, as 4096, 64k or 1MiB (default: 1M). For allgather, alltoall, gather\n"
                 "and scatter it counts the blocks of all ranks, as tune strings do")
      ->type_name("BYTES")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->check(CLI::Validator(
          [](const std::string& text) { return text.starts_with('-') ? "is negative" : ""; }, ""))
      ->needs(explain);
}

std::string not_empty(const std::string& text) { return text.empty() ? "needs a file" : ""; }

void declare_watch(CLI::App& app, Options& options) {
  CLI::Option* watch =
      app.add_flag("-w,--watch", options.watch, "Show your running jobs on this host, each second")
          ->excludes("-t", "-c", "-s", "-a", "-e", "-n", "--topology", "--mps", "--team", "--save",
                     "-r", "--links");
  app.add_flag("--once", options.once, "Show one second of them, and end")->needs(watch);
  app.add_option("--format", options.format, "Show them as text (the default), json or prometheus")
      ->type_name("FORMAT")
      ->transform(CLI::IsMember({"text", "json", "prometheus"}, CLI::ignore_case).description(""))
      ->needs(watch);
  app.add_option("-o,--output", options.output, "Replace this file each time, in place of printing")
      ->type_name("FILE")
      ->check(not_empty)
      ->needs(watch);
}

void declare_flags(CLI::App& app, Options& options) {
  app.set_version_flag("-v,--version", fmt::format("Tutti {}", tutti_version()));
  app.add_flag("-t,--show-topology", options.topology, "Print the nodes, GPUs and links");
  app.add_flag("-c,--show-settings", options.settings, "Print the settings");
  app.add_flag("-s,--show-map", options.score_map, "Print what runs each call, and why");
  app.add_flag("-a,--advice", options.advice, "Print what is costing speed, and what to do");
  declare_explain(app, options);
  CLI::Option* file =
      app.add_option("--topology", options.topology_file, "Use a saved topology, not this machine")
          ->type_name("FILE")
          ->check(not_empty);
  CLI::Option* ranks =
      app.add_option("-n,--ranks", options.ranks, "Imagine a team of N ranks (default: one a GPU)")
          ->type_name("N");
  CLI::Option* mps = app.add_flag("--mps", options.mps, "Imagine that shared GPUs run under MPS");
  app.add_flag("--team", options.team, "Join the launcher's team and report on it, from rank 0")
      ->excludes(file, ranks, mps);
  app.add_option("--save", options.save, "Save the topology as JSON; - for standard output")
      ->type_name("FILE")
      ->check(not_empty);
  app.add_option("-r,--records", options.records,
                 "Say which rank diverged, from the files or folders of TUTTI_RECORD_DIR")
      ->type_name("PATH")
      ->check(not_empty);
  app.add_option("--trace", options.trace,
                 "Instead, save the records' waits for Perfetto; - for standard output")
      ->type_name("FILE")
      ->check(not_empty)
      ->needs("-r");
  app.add_flag("--links", options.links,
               "Measure and check the links between this host's GPUs, and to its memory")
      ->excludes("-t", "-c", "-s", "-a", "-e", "--mps", "--team", "--save", "-r");
  declare_watch(app, options);
  app.footer(
      "With no report named, those of -t, -c, -s and -a are printed.\n\n"
      "Examples:\n"
      "  tutti_info -s --ranks 8 --mps\n"
      "  tutti_info --explain allgather --memory cuda --size 1M --topology box.json\n"
      "  tutti_run -n 8 tutti_info --team --advice\n"
      "  tutti_info --links\n"
      "  tutti_info --records records/\n"
      "  tutti_info --watch");
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Shows what Tutti sees, what it would choose, and why.", "tutti_info");
  declare_flags(app, options);
  try {
    app.parse(argc, argv);
    if (options.links) return print_links(options);
    if (options.watch) {
      watch(options);
      return 0;
    }
    Team team = options.team ? join_team() : Team(nullptr, tutti_team_destroy);
    if (!team || tutti_team_rank(team.get()) == 0) print_reports(options, team.get());
    check(tutti_team_destroy(team.release()));
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    fmt::print(stderr, "tutti_info: {}\n", error.what());
    return kFailed;
  }
}
