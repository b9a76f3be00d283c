#include "support/text.h"

#include <algorithm>
#include <numeric>

namespace tutti {
namespace {

std::string shift_case(std::string_view text, char from, char to) {
  std::string result(text);
  for (char& each : result) {
    if (each >= from && each < from + 26) each = static_cast<char>(each - from + to);
  }
  return result;
}

// Two neighbours that are swapped count as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string lower(std::string_view text) { return shift_case(text, 'A', 'a'); }
std::string upper(std::string_view text) { return shift_case(text, 'a', 'A'); }

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(
      result, [](unsigned char each) { return each < ' ' || each == 0x7f; }, ' ');
  // Those from U+0080 to U+009F, which terminals obey too.
  for (size_t at = 0; (at = result.find('\xc2', at)) != result.npos; ++at) {
    if ((static_cast<unsigned char>(result[at + 1]) & 0xe0) == 0x80) result.replace(at, 2, " ");
  }
  return result;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    const std::string_view piece = trim(text.substr(start, end - start));
    if (!piece.empty()) pieces.push_back(piece);
    start = end + 1;
  }
  return pieces;
}

bool is_one_of(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, " "), word) > 0;
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> known) {
  const std::string typed = lower(word);
  std::string_view best;
  size_t least = std::clamp<size_t>(word.size() / 2, 1, 3) + 1;
  for (const std::string_view each : known) {
    if (typed.size() >= each.size() + least) continue;
    const size_t distance = edit_distance(typed, lower(each));
    if (distance < least) {
      least = distance;
      best = each;
    }
  }
  return best;
}

std::string did_you_mean(std::string_view word, std::span<const std::string_view> known) {
  const std::string_view meant = nearest(word, known);
  return meant.empty() ? "" : fmt::format("; did you mean \"{}\"?", meant);
}

std::optional<double> parse_quantity(std::string_view text, const Units& units) {
  const std::string typed = lower(trim(text));
  for (const auto& [unit, factor] : units) {
    if (!typed.ends_with(unit)) continue;
    const std::string digits = typed.substr(0, typed.size() - unit.size());
    if (const auto number = parse_number<double>(trim(digits))) return *number * factor;
  }
  return std::nullopt;
}

uint64_t bytes_in_unit(std::string_view unit) {
  for (int shift = 0; const char* names : {"b", "k kb kib", "m mb mib", "g gb gib", "t tb tib"}) {
    if (unit.empty() || is_one_of(lower(unit), names)) return uint64_t{1} << shift;
    shift += 10;
  }
  return 0;
}

std::optional<CpuList> parse_cpu_list(std::string_view text) {
  CpuList ranges;
  for (const std::string_view range : split(text, ",")) {
    const size_t dash = range.find('-');
    const auto first = parse_number<uint16_t>(trim(range.substr(0, dash)));
    const auto last = parse_number<uint16_t>(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last) return std::nullopt;
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

std::string format_range(std::pair<int, int> range) {
  const auto [first, last] = range;
  return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

}  // namespace tutti
