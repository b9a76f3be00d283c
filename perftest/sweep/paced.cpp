// Calls that come as a schedule says, timed from when they were due.
#include "load/pacer.h"
#include "support/json.h"
#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

std::string part_cells(const Latencies& latencies, Part part) {
  const Percentiles time = percentiles(latencies.parts.at(part));
  return cells(kPartNames.at(part), time.p50, time.p99, time.most);
}

struct Lateness {
  double calls = 0;  // in which the rank came last
  double seconds = 0;
};

// By rank: what the library has accounted so far, on rank 0. The others have no use for it.
std::vector<Lateness> accounted_lateness(Session& session) {
  if (session.world().rank() != 0 || !session.options().pace->late) return {};
  tutti_query_t query = tutti_query_of(TUTTI_TOPIC_STRAGGLERS_JSON);
  query.team = session.resources().team.get();
  const Json report = Json::parse(library_report(query));
  std::vector<Lateness> all;
  for (const Json& each : report.list("ranks").first(session.world().size()))
    all.push_back({each.at("last_arrivals").real(), each.at("waited_for").real()});
  return all;
}

// The library is not told which rank is late, so this checks its account against the schedule.
std::string describe_latest(const std::vector<Lateness>& before, std::vector<Lateness> after,
                            int64_t calls) {
  for (size_t rank = 0; rank < after.size(); ++rank) {
    after[rank].calls -= before[rank].calls;
    after[rank].seconds -= before[rank].seconds;
  }
  const auto latest = std::ranges::max_element(after, {}, &Lateness::seconds);
  if (latest->calls == 0) return "by Tutti's account, no rank has waited 10 us for another";
  return fmt::format(
      "by Tutti's account, rank {} came last in {} of {} calls, and the others waited {:.1f} us a "
      "call for it",
      latest - after.begin(), latest->calls, calls, latest->seconds / calls * 1e6);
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
    const std::vector<Lateness> before = accounted_lateness(session);
    PacedRun run;
    session.time([&] {
      run = run_paced(world, pace, repeats.iterations,
                      [&](int64_t index) { size_run.issuer().call(index); });
    });

    if (!before.empty())
      run.caveats.push_back(
          describe_latest(before, accounted_lateness(session), repeats.iterations));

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
