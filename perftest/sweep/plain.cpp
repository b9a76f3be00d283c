// Calls with no pause between them, in ucc_perftest's columns.
#include <algorithm>
#include <numeric>

#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

// Of the ranks' microseconds a call.
struct Spread {
  explicit Spread(const std::vector<double>& times)
      : mean(std::accumulate(times.begin(), times.end(), 0.0) / std::ssize(times)),
        least(std::ranges::min(times)),
        most(std::ranges::max(times)) {}

  double mean;
  double least;
  double most;
};

// Only the root moves all of those bytes.
bool gathers_or_scatters(const Collective& collective) {
  return collective.rooted() && collective.has_blocks();
}

std::string bandwidth_cells(const CallSpec& spec, int32_t ranks, const Spread& time) {
  const auto over = [&](double each) { return bus_bandwidth(spec, ranks, each).value; };
  if (!spec.collective->has_data()) return cells(kAbsent, kAbsent, kAbsent);
  if (gathers_or_scatters(*spec.collective)) return cells(kAbsent, kAbsent, over(time.most));
  return cells(over(time.mean), over(time.least), over(time.most));
}

std::string plain_columns(bool bandwidth) {
  std::string text = fmt::format("\n{:>12}{:>12}{:>24}", "Count", "Size", "Time, us");
  if (bandwidth) text += fmt::format("{:>42}", "Bus Bandwidth, GB/s");
  text += fmt::format("\n{}", cells("", "", "avg", "min", "max"));
  return bandwidth ? text + cells("avg", "max", "min") : text;
}

}  // namespace

void measure_plain(Session& session) {
  const Options& options = session.options();
  World& world = session.world();
  session.print_header(plain_columns(options.bandwidth));
  double total = 0;
  for (const CallSpec& spec : options.specs()) {
    SizeRun size_run(options, world, session.resources(), spec);
    const Repeats repeats = session.repeats(spec);
    size_run.issuer().time(repeats.warmups);
    size_run.load();
    std::vector<double> rounds;
    double mine = 0;
    session.time([&] {
      for (const auto [count, first] : session.rounds(spec)) {
        rounds.push_back(size_run.issuer().time(count, first));
        mine += rounds.back() * count / repeats.iterations;
      }
    });
    for (double& round : rounds) round = Spread(world.allgather(round)).mean;
    const Spread time(world.allgather(mine));

    ResultRow result_row{.spec = spec,
                         .check_result = size_run.check_result(),
                         .cells = cells(time.mean, time.least, time.most),
                         .figures = {figure_of("time", rounds),
                                     {"avg", time.mean, "us"},
                                     {"min", time.least, "us"},
                                     {"max", time.most, "us"}}};
    if (options.bandwidth) result_row.cells += bandwidth_cells(spec, world.size(), time);
    if (spec.collective->has_data()) {
      const bool at_root = gathers_or_scatters(*spec.collective);
      result_row.figures.push_back(
          bus_bandwidth(spec, world.size(), at_root ? time.most : result_row.figures[0].value));
    }
    session.report(result_row);
    total += time.most;
  }
  world.print(fmt::format("Total time: {:g} ms\n", total / 1000));
}

}  // namespace tutti::perftest::sweep
