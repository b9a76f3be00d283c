// A call and a matmul: each alone, side by side, and one after the other.
#include <array>

#include "common/timing.h"
#include "load/matmul.h"
#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

struct OverlapCase {
  const char* name;
  std::optional<Pairing> pairing;  // empty for the call alone
};
constexpr std::array<OverlapCase, 4> kOverlapCases{{{"time", std::nullopt},
                                                    {"matmul", Pairing::matmul},
                                                    {"before", Pairing::before},
                                                    {"beside", Pairing::beside}}};

ResultRow overlap_of(Session& session, Matmul& matmul, const CallSpec& spec) {
  World& world = session.world();
  TeamResources& resources = session.resources();
  Gpu& gpu = *resources.device->gpu();
  SizeRun size_run(session.options(), world, resources, spec);
  matmul.aim_at(size_run.call().output);
  const StreamCall call = [&](tutti_stream_t on) {
    call_once(resources.team.get(), size_run.call(), on);
  };
  // The slowest rank's microseconds for one.
  const auto time = [&](const OverlapCase& overlap, int64_t count) {
    const double each = time_loop(world, &gpu, count, [&] {
      overlap.pairing ? matmul.queue(*overlap.pairing, call) : call(gpu.stream());
    });
    check(tutti_team_status(resources.team.get()));
    return world.slowest(each);
  };

  size_run.check("before the matmul", [&] { time(kOverlapCases[2], 1); });
  size_run.check("beside the matmul", [&] { time(kOverlapCases[3], 1); });
  if (const int64_t warmups = session.repeats(spec).warmups) time(kOverlapCases[3], warmups);
  size_run.load();
  std::array<std::vector<double>, kOverlapCases.size()> rounds;
  std::vector<double> slowdowns;
  session.time([&] {
    for (const Round round : session.rounds(spec)) {
      for (size_t i = 0; i < kOverlapCases.size(); ++i)
        rounds.at(i).push_back(time(kOverlapCases.at(i), round.count));
      slowdowns.push_back(matmul.slowdown(call));
    }
  });

  ResultRow result_row{.spec = spec, .check_result = size_run.check_result()};
  for (size_t i = 0; i < kOverlapCases.size(); ++i) {
    result_row.figures.push_back(figure_of(kOverlapCases.at(i).name, rounds.at(i)));
  }
  result_row.figures[1].better = results::Better::neither;  // it is not the library's
  result_row.figures.push_back(figure_of("slowdown", slowdowns, "x", results::Better::neither));
  for (const results::Figure& figure : result_row.figures) result_row.cells += cell(figure.value);
  return result_row;
}

}  // namespace

void measure_overlap(Session& session) {
  const std::vector<CallSpec> specs = session.options().specs();
  Matmul::require_rows(specs.front(), session.world().size());
  Matmul matmul(session.world(), *session.resources().device);
  session.print_header(fmt::format("\n{:>12}{:>12}{:>24}{:>24}{:>12}\n", "Count", "Size",
                                   "Alone, us", "Together, us", "Matmul's") +
                       cells("", "", "call", "matmul", "before", "beside", "slowdown"));
  for (const CallSpec& spec : specs) session.report(overlap_of(session, matmul, spec));
}

}  // namespace tutti::perftest::sweep
