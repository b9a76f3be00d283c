// A call and a matmul: each alone, side by side, and one after the other.
#include <array>

#include "common/timing.h"
#include "load/matmul.h"
#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

struct Way {
  const char* name;
  std::optional<Pairing> pairing;  // empty for the call alone
};
constexpr std::array<Way, 4> kWays{{{"time", std::nullopt},
                                    {"matmul", Pairing::matmul},
                                    {"before", Pairing::before},
                                    {"beside", Pairing::beside}}};

ResultRow overlap_of(Session& session, Matmul& matmul, const Question& question) {
  World& world = session.world();
  Lane& lane = session.lane();
  Gpu& gpu = *lane.device->gpu();
  Trial trial(session.options(), world, lane, question);
  matmul.aim_at(trial.call().output);
  const StreamCall call = [&](tutti_stream_t on) { call_once(lane.team.get(), trial.call(), on); };
  // The slowest rank's microseconds for one.
  const auto time = [&](const Way& way, int64_t count) {
    const double each = time_loop(world, &gpu, count, [&] {
      way.pairing ? matmul.queue(*way.pairing, call) : call(gpu.stream());
    });
    check(tutti_team_status(lane.team.get()));
    return world.slowest(each);
  };

  trial.check("before the matmul", [&] { time(kWays[2], 1); });
  trial.check("beside the matmul", [&] { time(kWays[3], 1); });
  if (const int64_t warmups = session.repeats(question).warmups) time(kWays[3], warmups);
  trial.load();
  std::array<std::vector<double>, kWays.size()> rounds;
  std::vector<double> slowdowns;
  session.time([&] {
    for (const Round round : session.rounds(question)) {
      for (size_t i = 0; i < kWays.size(); ++i)
        rounds.at(i).push_back(time(kWays.at(i), round.count));
      slowdowns.push_back(matmul.slowdown(call));
    }
  });

  ResultRow result_row{.question = question, .verdict = trial.verdict()};
  for (size_t i = 0; i < kWays.size(); ++i) {
    result_row.figures.push_back(figure_of(kWays.at(i).name, rounds.at(i)));
  }
  result_row.figures[1].better = results::Better::neither;  // it is not the library's
  result_row.figures.push_back(figure_of("slowdown", slowdowns, "x", results::Better::neither));
  for (const results::Figure& figure : result_row.figures) result_row.cells += cell(figure.value);
  return result_row;
}

}  // namespace

void measure_overlap(Session& session) {
  const std::vector<Question> questions = session.options().questions();
  Matmul::require_rows(questions.front(), session.world().size());
  Matmul matmul(session.world(), *session.lane().device);
  session.print_header(fmt::format("\n{:>12}{:>12}{:>24}{:>24}{:>12}\n", "Count", "Size",
                                   "Alone, us", "Together, us", "Matmul's") +
                       cells("", "", "call", "matmul", "before", "beside", "slowdown"));
  for (const Question& question : questions) session.report(overlap_of(session, matmul, question));
}

}  // namespace tutti::perftest::sweep
