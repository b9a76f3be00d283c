#include "results/baseline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>
#include <set>

#include "support/json.h"

namespace tutti::perftest::results {
namespace {

constexpr double kDeviations = 3;
constexpr size_t kLeastRowsForStatistics = 6;
// Figures that are closer than this factor have the same sources of noise.
constexpr double kAlike = 1.5;
constexpr size_t kMaxListed = 8;

using Facts = std::map<std::string, std::string>;

std::string setting_of(const Field& field) { return field.name + "=" + lower(value_of(field)); }

std::set<std::string> key_of(const Row& row) {
  std::set<std::string> key;
  for (const Field& field : row.asked) key.insert(setting_of(field));
  return key;
}

std::set<std::string> key_but_for_input(Row row) {
  std::erase_if(row.asked, [](const Field& field) { return lower(field.name) == kInputField; });
  return key_of(row);
}

// The fields of `row` that are, or are not, among `shared`.
std::string name_of(const Row& row, const std::set<std::string>& shared = {}, bool among = false) {
  std::string name;
  for (const Field& field : row.asked) {
    if (shared.contains(setting_of(field)) != among) continue;
    name += fmt::format("{}{}", name.empty() ? "" : " ", setting_of(field));
  }
  return name;
}

// Every value under a key repeats it in its path, so a long one is replaced by a digest.
std::string path_of(std::string path) {
  constexpr size_t kMaxLetters = 80;
  if (path.size() <= kMaxLetters) return path;
  return fmt::format("{:.60}~{:016x}", path, std::hash<std::string>{}(path));
}

void flatten(const Json& json, const std::string& path, Facts& facts) {
  if (json.members.empty()) facts[path] = json.kind == Json::kString ? json.text() : json.dump();
  for (size_t i = 0; i < json.members.size(); ++i) {
    const Json& member = json.members[i];
    const bool listed = json.kind == Json::kList;
    flatten(member, path_of(listed ? fmt::format("{}[{}]", path, i) : path + "." + member.key),
            facts);
  }
}

Facts facts_of(const Document& document) {
  Facts facts = document.settings;
  facts["Tutti's version"] = document.tutti_version;
  facts["the placement"] = document.placement;
  return facts;
}

Facts topology_of(const Document& document) {
  Facts facts;
  flatten(Json::parse(document.topology), "topology", facts);
  return facts;
}

std::string at_most_a_few(const Words& lines) {
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), kMaxListed); ++i) text += "  " + lines[i] + "\n";
  if (lines.size() > kMaxListed) text += fmt::format("  and {} more\n", lines.size() - kMaxListed);
  return text;
}

std::string differences(const char* what, Facts then, Facts now) {
  for (const auto& each : then) now.emplace(each.first, "");
  const auto shown = [](const std::string& text) {
    return text.empty() ? "absent" : Json(text).dump();
  };
  Words lines;
  for (const auto& [name, value] : now) {
    if (lower(trim(printable(value))) == lower(then[name])) continue;
    lines.push_back(fmt::format("{} was {}, and is {}", name, shown(then[name]), shown(value)));
  }
  if (lines.empty()) return fmt::format("{}: the same\n", what);
  return fmt::format("{}: DIFFERENT\n{}", what, at_most_a_few(lines));
}

struct RowPair {
  const Row* then;
  const Row* now;
};

// One figure of two counterparts.
struct Change {
  const Row* row;
  const Figure* then;
  const Figure* now;

  // The logarithm of how many times worse it is.
  double loss() const {
    return (std::log(now->value) - std::log(then->value)) * (now->better == Better::lower ? 1 : -1);
  }
  // Capped, so that one wild round cannot excuse any slowdown whatever.
  double noise() const {
    return std::min(1.0, std::hypot(then->noise / then->value, now->noise / now->value));
  }
};

using Changes = std::map<std::string, std::vector<Change>>;  // by their figure's name

Changes changes_in(const std::vector<RowPair>& pairs) {
  Changes changes;
  for (const auto [then, now] : pairs) {
    if (!then->right || !now->right) continue;
    for (const Figure& figure : now->figures) {
      const auto old = std::ranges::find(then->figures, figure.name, &Figure::name);
      if (figure.better == Better::neither || old == then->figures.end()) continue;
      if (lower(old->unit) != lower(figure.unit) || old->value <= 0 || figure.value <= 0) continue;
      changes[figure.name].push_back({now, &*old, &figure});
    }
  }
  return changes;
}

// Rounds that follow each other agree better than runs do. How far the ratio jumps from one row to
// the next shows the noise between the runs, and a real slowdown adds only the jumps at its ends.
double scatter_of(const std::vector<Change>& changes) {
  if (changes.size() < kLeastRowsForStatistics) return 0;
  std::vector<double> jumps(changes.size() - 1);
  for (size_t i = 0; i < jumps.size(); ++i)
    jumps[i] = std::abs(changes[i + 1].loss() - changes[i].loss());
  constexpr double kMedianJumpInDeviations = 0.6745 * std::numbers::sqrt2;
  return median_of(jumps) / kMedianJumpInDeviations;
}

// A disturbance, as of the cost of a launch, can outlast all rounds of a row and leave them steady.
// It shows in the rows during which it came or went. No slowdown adds to this.
double noise_of_rows_like(const Change& one, const std::vector<Change>& changes) {
  std::vector<double> noises;
  for (const Change& each : changes) {
    const double factor = each.then->value / one.then->value;
    if (1 / kAlike <= factor && factor <= kAlike) noises.push_back(each.noise());
  }
  return quantile_of(noises, 0.75);
}

std::set<std::string> shared_fields(const std::vector<Change>& changes) {
  std::set<std::string> shared = key_of(*changes.front().row);
  for (const Change& each : changes) {
    const std::set<std::string> key = key_of(*each.row);
    std::erase_if(shared, [&](const std::string& field) { return !key.contains(field); });
  }
  return shared;
}

// One figure's table.
void judge(const std::vector<Change>& changes, double tolerance, Comparison& comparison) {
  const auto line = [&](const std::string& values, double loss, double noise,
                        const std::string& name) {
    const double ratio = std::exp(loss);
    const double limit = (1 + tolerance) * (1 + kDeviations * noise);
    const char* const gain = ratio < 1 / limit ? "  faster" : "";
    comparison.text += fmt::format("{:>24} {:>7.2f} {:>7.2f}  {}{}\n", values, ratio, limit, name,
                                   ratio > limit ? "  SLOWER" : gain);
    ++comparison.compared;
    if (ratio > limit) ++comparison.slower;
  };
  const std::set<std::string> shared = shared_fields(changes);
  const Change& first = changes.front();
  comparison.text +=
      fmt::format("\n{} ({}) for {}\n{:>12}{:>12}{:>8}{:>8}\n", first.now->name, first.now->unit,
                  name_of(*first.row, shared, true), "baseline", "now", "ratio", "limit");
  const double scatter = scatter_of(changes);
  std::vector<double> losses;
  std::vector<double> noises;
  for (const Change& each : changes) {
    losses.push_back(each.loss());
    noises.push_back(std::max({each.noise(), noise_of_rows_like(each, changes), scatter}));
    line(fmt::format("{:.2f} {:>11.2f}", each.then->value, each.now->value), losses.back(),
         noises.back(), name_of(*each.row, shared));
  }
  // Together the rows show a slowdown that is within the noise of each.
  if (changes.size() < kLeastRowsForStatistics) return;
  line("", median_of(losses), error_of_median(median_of(noises), noises.size()),
       "the median of these rows");
}

std::string listed(const char* heading, const Words& lines) {
  return lines.empty() ? "" : fmt::format("\n{}:\n{}", heading, at_most_a_few(lines));
}

std::string changed_choices(const std::vector<RowPair>& pairs) {
  std::string text;
  for (const auto [then, now] : pairs) {
    if (lower(then->ran_as) == lower(now->ran_as)) continue;
    text +=
        fmt::format("  {}: was {}, and is {}\n", name_of(*now), lower(then->ran_as), now->ran_as);
  }
  return text.empty() ? "" : "\nThe transport or algorithm changed:\n" + text;
}

}  // namespace

Comparison compare_runs(const Document& baseline, const Document& now, double tolerance) {
  // Rows that ask the same pair up in their order.
  std::map<std::set<std::string>, std::deque<const Row*>> waiting;
  for (const Row& row : baseline.rows) waiting[key_of(row)].push_back(&row);
  std::vector<RowPair> pairs;
  std::set<const Row*> taken;
  std::set<std::set<std::string>> alone_now;
  Words only_now;
  Words only_then;
  Words wrong;
  for (const Row& row : now.rows) {
    std::deque<const Row*>& queue = waiting[key_of(row)];
    if (queue.empty()) {
      only_now.push_back(name_of(row));
      alone_now.insert(key_but_for_input(row));
      continue;
    }
    if (!row.right || !queue.front()->right) wrong.push_back(name_of(row));
    pairs.push_back({queue.front(), &row});
    taken.insert(queue.front());
    queue.pop_front();
  }
  int other_input = 0;
  for (const Row& row : baseline.rows) {
    if (taken.contains(&row)) continue;
    only_then.push_back(name_of(row));
    if (alone_now.contains(key_but_for_input(row))) ++other_input;
  }

  Comparison comparison{differences("Topology", topology_of(baseline), topology_of(now)) +
                        differences("Settings", facts_of(baseline), facts_of(now))};
  comparison.other_input = other_input;
  for (const auto& [figure, changes] : changes_in(pairs)) judge(changes, tolerance, comparison);
  comparison.text += changed_choices(pairs) + listed("Only in this run", only_now) +
                     listed("Only in the baseline", only_then) +
                     listed("Wrong in one of the runs, and so not compared", wrong) +
                     fmt::format("\nSlower beyond the noise: {} of {} ratios\n", comparison.slower,
                                 comparison.compared);
  return comparison;
}

}  // namespace tutti::perftest::results
