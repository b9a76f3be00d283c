#include "options.h"

#include <tutti/tutti.h>

#include <CLI/CLI.hpp>

#include "say.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr int kLongestGrace = 86400;

[[noreturn]] void refuse(std::string_view message) {
  throw UsageError(kBadUsage, fmt::format("{}; see tutti_run --help", message));
}

template <class Number>
Number parse(std::string_view flag, const std::string& text, std::string_view unit, int least,
             int most) {
  if (const auto value = parse_number<Number>(text); value >= least && value <= most) return *value;
  refuse(fmt::format("{} takes a number of {} from {} to {}, not \"{}\"", flag, unit, least, most,
                     text));
}

struct Usage : CLI::Formatter {
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "Usage: tutti_run -n N [OPTIONS] PROGRAM [ARGS...]\n";
  }
};

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  std::string ranks;
  std::string grace = "3";
  CLI::App app("Runs N ranks of PROGRAM on this machine.", "tutti_run");
  app.formatter(std::make_shared<Usage>());
  app.prefix_command();
  app.set_version_flag("--version", fmt::format("tutti_run {}", tutti_version()));
  const auto* count = app.add_option("-n,--ranks", ranks, "How many ranks")->type_name("N");
  app.add_option("--grace", grace, "Time to end before SIGTERM, and again before SIGKILL (3)")
      ->type_name("SECONDS");
  const auto* no_bind = app.add_flag("--no-bind")->description("Do not bind ranks to cores");
  const auto* no_mps =
      app.add_flag("--no-mps")->description("Start no MPS daemon for ranks that share a GPU");
  app.footer(
      "PROGRAM is found on PATH, or else beside tutti_run. Each rank gets RANK, WORLD_SIZE,\n"
      "LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT. The exit status is that of the\n"
      "first rank that fails.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answered) {
    app.exit(answered);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse(error.what());
  }

  std::vector<std::string> command = app.remaining();
  if (!command.empty() && command.front() == "--") {
    command.erase(command.begin());
  } else if (!command.empty() && command.front().starts_with('-')) {
    refuse(fmt::format("unknown option \"{}\"", command.front()));
  }
  if (count->count() == 0) refuse("-n must give the number of ranks, before the program");
  const std::chrono::duration<double> seconds(
      parse<double>("--grace", grace, "seconds", 0, kLongestGrace));
  Options options{.ranks = parse<int>("-n", ranks, "ranks", 1, TUTTI_MOST_RANKS),
                  .bind = no_bind->count() == 0,
                  .mps = no_mps->count() == 0,
                  .grace = std::chrono::ceil<std::chrono::milliseconds>(seconds),
                  .command = command};
  if (command.empty()) refuse("no program to run");
  return options;
}

}  // namespace tutti::launcher
