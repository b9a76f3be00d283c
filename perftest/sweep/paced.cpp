// Calls that come as a schedule says, timed from when they were due.
#include "load/pacer.h"
#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

std::string part_cells(const Latencies& latencies, Part part) {
  const Percentiles time = percentiles(latencies.parts.at(part));
  return cells(kPartNames.at(part), time.p50, time.p99, time.most);
}

}  // namespace

void measure_paced(Session& session) {
  const Options& options = session.options();
  const Pace& pace = *options.pace;
  World& world = session.world();
  require_feasible(pace, options.small.iterations, world.size());
  session.print_header(header_line("Pace:", describe(pace)) + "\n" +
                       cells("Count", "Size", "Time, us", "p50", "p99", "max"));
  for (const CallSpec& spec : options.specs()) {
    SizeRun size_run(options, world, session.resources(), spec);
    const Repeats repeats = session.repeats(spec);
    size_run.issuer().time(repeats.warmups);
    size_run.load();
    PacedRun run;
    session.time([&] {
      run = run_paced(world, pace, repeats.iterations,
                      [&](int64_t index) { size_run.issuer().call(index); });
    });

    ResultRow result_row{.spec = spec,
                         .check_result = size_run.check_result(),
                         .cells = part_cells(run.latencies, kLatency),
                         .fields = {{"pace", describe(pace)}},
                         .figures = figures_of(run.latencies)};
    for (const Part part : {kQueued, kWaiting, kMoving}) {
      result_row.below += cells("", "") + part_cells(run.latencies, part) + "\n";
    }
    for (const std::string& caveat : run.caveats) result_row.below += note(caveat);
    session.report(result_row);
  }
}

}  // namespace tutti::perftest::sweep
