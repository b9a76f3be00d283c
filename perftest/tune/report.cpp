#include "tune/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tune/plan.h"

namespace tutti::perftest::tune {
namespace {

// In all, which is well within the library's limit for one transport.
constexpr size_t kMaxTerms = 256;

struct Worst {
  double loss = 0;
  std::string where;

  void note(double ratio, const Series& series, int64_t count) {
    if (ratio <= loss) return;
    loss = ratio;
    where = fmt::format("{}, {}", series.name(), format_size(series.shown_size(count)));
  }
};

std::string format_table(const Series& series, Reach reach, Worst& worst) {
  const bool one_choice = !series.sized() && series.collective->has_data();
  std::string text = fmt::format(
      "\n{}{}\n{:>10}  {:<24}{:>10}  {:<24}{:>10}{:>7}{:>7}  in the file\n", series.name(),
      one_choice ? ", where one choice serves all sizes" : "", one_choice ? "buffer" : "size",
      "present choice", "us", "best", "us", "ratio", "+-");
  const std::vector<Term> terms = choose_terms(series, reach);
  for (const auto& [count, point] : series.points) {
    const Ratio loss = point.loss_of(point.present);
    const double time = results::median_of(point.best().rounds);
    const std::string& tuned = tuned_choice(series, terms, count);
    text += fmt::format("{:>10}  {:<24}{:>10.2f}  {:<24}{:>10.2f}{:>7.2f}{:>7.2f}  {}\n",
                        format_size(series.shown_size(count)), point.present, time * loss.value,
                        point.best().candidate, time, loss.value, 2 * loss.error,
                        tuned == point.by_default ? "-" : tuned);
    worst.note(loss.value, series, count);
  }
  return text;
}

}  // namespace

std::string format_tables(const std::vector<Series>& all, Reach reach) {
  std::string text;
  Worst worst;
  for (const Series& series : all) {
    if (!series.points.empty()) text += format_table(series, reach, worst);
  }
  if (text.empty()) return "";
  return fmt::format("{}\nWorst ratio of the present choice to the best: {:.2f} ({})\n", text,
                     worst.loss, worst.where);
}

Words describe_omissions(const std::vector<Series>& all) {
  std::map<std::string, Words> unfinished;  // by where they stopped
  for (const Series& series : all) {
    if (series.given_up || series.points.contains(series.last_count)) continue;
    std::string where = fmt::format(" on {}", series.memory.name);
    if (!series.points.empty()) {
      where +=
          fmt::format(" above {}", format_size(series.shown_size(series.points.rbegin()->first)));
    }
    unfinished[where].emplace_back(series.collective->name);
  }
  Words lines;
  lines.reserve(unfinished.size() + 1);
  for (const auto& [where, names] : unfinished) lines.push_back(join(names, ", ") + where);
  const std::vector<Measurement> undone = plan(all);
  Words refinements;
  for (size_t phase = 1; phase < kPhaseNames.size(); ++phase) {
    const auto measurements =
        std::ranges::count(undone, static_cast<Phase>(phase), &Measurement::phase);
    if (measurements > 0)
      refinements.push_back(fmt::format("{} ({})", kPhaseNames.at(phase), measurements));
  }
  if (!refinements.empty()) lines.push_back(join(refinements, ", "));
  for (std::string& each : lines) each = fmt::format("Left out for lack of time: {}", each);
  return lines;
}

std::string format_terms(const std::vector<Series>& all, Reach reach, const Words& notes) {
  std::string text;
  for (const std::string& note : notes) text += fmt::format("# {}\n", trim(printable(note)));
  std::vector<double> gains(kMaxTerms + 1);
  for (const Series& series : all) {
    for (const Term& term : choose_terms(series, reach)) gains.push_back(term.gain);
  }
  std::ranges::sort(gains, std::greater());
  const double least_gain = gains[kMaxTerms];
  if (gains.front() == 0) text += "# No candidate beat a default by more than the noise.\n";
  if (least_gain > 0) text += fmt::format("# Only the {} greatest gains are kept.\n", kMaxTerms);
  for (const Series& series : all) {
    std::string lines;
    double gain = 1;
    for (const Term& term : choose_terms(series, reach)) {
      if (term.gain <= least_gain) continue;
      lines += format_term(series, term) + "\n";
      gain = std::max(gain, term.gain);
    }
    if (lines.empty()) continue;
    text += fmt::format("\n# {}: the defaults {}\n{}", series.name(),
                        std::isinf(gain) ? "gave a wrong result"
                                         : fmt::format("took up to {:.2f} times as long", gain),
                        lines);
  }
  return text;
}

std::vector<results::Row> rows_of(const Series& series, const std::vector<results::Field>& shared) {
  std::vector<results::Row> rows;
  for (const auto& [count, point] : series.points) {
    for (const Trial& trial : point.trials) {
      if (trial.rounds.empty() && !trial.wrong) continue;
      results::Row row{.asked = shared, .ran_as = trial.candidate, .right = !trial.wrong};
      row.asked.push_back({"collective", series.collective->name});
      row.asked.push_back({"memory", series.memory.name});
      row.asked.push_back({"candidate", trial.candidate});
      row.asked.push_back({"bytes", series.shown_size(count)});
      if (!trial.wrong) {
        const double time = results::median_of(trial.rounds);
        const double bytes = series.collective->bus_blocks(series.ranks) *
                             static_cast<double>(count * series.element_bytes);
        // Fewer rounds say too little of the noise for a baseline.
        const bool judged = trial.rounds.size() >= kRoundsInASample;
        row.figures = {
            {"time", time, "us", judged ? results::Better::lower : results::Better::neither,
             results::noise_of(trial.rounds)},
            {"bus_bandwidth", bytes / time / 1000, "GB/s"},
            {"over_best", point.loss_of(trial.candidate).value}};
      }
      rows.push_back(row);
    }
  }
  return rows;
}

}  // namespace tutti::perftest::tune
