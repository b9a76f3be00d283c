#include "select/term.h"

#include <algorithm>

namespace tutti {
namespace {

constexpr std::string_view kDigits = "0123456789";

// A collective or a memory kind. UCC's words for what Tutti lacks stand for the empty set.
struct Keyword {
  std::string_view names;  // separated by spaces; the first is the canonical one
  bool is_memory = false;
  EnumSet members = 0;
};

constexpr auto kKeywords = [] {
  constexpr auto kOthers = std::to_array<Keyword>(
      {{"broadcast", false, set_of(TUTTI_BCAST)},
       {"recv", false, set_of(TUTTI_SEND)},
       {"fanin fanout", false, 0},
       {"host cpu", true, kHostMemory},
       {"cuda", true, kDeviceMemory},
       {"cuda_managed cudamanaged cuda-managed", true, set_of(TUTTI_MEMORY_CUDA_MANAGED)},
       {"rocm rocm_managed rocmmanaged rocm-managed", true, 0}});
  std::array<Keyword, kRoutedCalls + kOthers.size()> words;
  for (size_t i = 0; i < kRoutedCalls; ++i) words[i] = {kCallNames[i], false, set_of(i)};
  std::ranges::copy(kOthers, words.begin() + kRoutedCalls);
  return words;
}();

bool is_infinity(std::string_view word) { return is_one_of(lower(word), "inf infty infinity"); }

bool is_digits(std::string_view word) {
  return !word.empty() && word.find_first_not_of(kDigits) == std::string_view::npos;
}

Intervals merge_intervals(Intervals intervals) {
  std::ranges::sort(intervals, {}, &Interval::first);
  Intervals result;
  for (const Interval each : intervals) {
    if (!result.empty() && (each.first == 0 || each.first - 1 <= result.back().last)) {
      result.back().last = std::max(result.back().last, each.last);
    } else {
      result.push_back(each);
    }
  }
  return result;
}

class TermParser {
 public:
  explicit TermParser(const Variable& variable) : variable_(variable) {}

  TypedTerm parse(std::string_view text) {
    TypedTerm typed{.text = text};
    Term& term = typed.term;
    term.typed = text;
    for (const std::string_view field : split(text, ":")) {
      if (field.front() == '@') {
        expect_first("algorithm", field);
        typed.algorithm = trim(field.substr(1));
        if (typed.algorithm.empty()) refuse(field, "needs an algorithm's name or number after it");
        term.algorithm = lower(typed.algorithm);
      } else if (field.front() == '[') {
        expect_first("list of team sizes", field);
        term.teams = parse_teams(field);
      } else if (is_digits(field) || is_infinity(field)) {
        expect_first("score", field);
        term.score = parse_score(field);
      } else if (const auto items = split(field, ","); items.empty()) {
        continue;
      } else if (is_digits(items[0].substr(0, 1)) || lower(items[0]).starts_with("inf-")) {
        term.sizes = parse_sizes(items);
        expect_first("list of sizes", field);
      } else {
        const bool is_memory = look_up(items[0]).is_memory;
        expect_first(is_memory ? "list of memory kinds" : "list of collectives", field);
        (is_memory ? term.memories : term.collectives) = parse_words(items, is_memory);
      }
    }
    return typed;
  }

 private:
  [[noreturn]] void refuse(std::string_view word, std::string_view cause) const {
    variable_.refuse("{} {}", locate(variable_, word), cause);
  }

  void expect_first(std::string_view kind, std::string_view field) {
    if (std::ranges::find(seen_, kind) != seen_.end()) {
      refuse(field, fmt::format("is the term's second {}; \"#\" begins a new term", kind));
    }
    seen_.push_back(kind);
  }

  const Keyword& look_up(std::string_view word) const {
    for (const Keyword& each : kKeywords) {
      if (is_one_of(lower(word), each.names)) return each;
    }
    const std::string known = "inf " + join(kKeywords, " ", &Keyword::names);
    const std::string hint = did_you_mean(word, split(known, " "));
    variable_.refuse("unknown word {}{}", locate(variable_, word),
                     hint.empty() || is_infinity(word)
                         ? R"(; a term looks like "allgather:cuda:0-4k:[2-8]:inf:@name")"
                         : hint);
  }

  EnumSet parse_words(std::span<const std::string_view> items, bool is_memory) const {
    EnumSet members = 0;
    for (const std::string_view item : items) {
      const Keyword& word = look_up(item);
      if (word.is_memory != is_memory) {
        refuse(item, R"(mixes collectives and memory kinds in one list; put ":" between them)");
      }
      members |= word.members;
    }
    return members;
  }

  uint32_t parse_score(std::string_view field) const {
    if (is_infinity(field)) return kInfiniteScore;
    const auto score = parse_number<uint32_t>(field);
    if (!score) refuse(field, R"(is too large for a score; the highest is "inf")");
    return *score;
  }

  uint64_t parse_size(std::string_view word) const {
    if (is_infinity(word)) return kUnbounded;
    const size_t digits = std::min(word.find_first_not_of(kDigits), word.size());
    const uint64_t unit = bytes_in_unit(trim(word.substr(digits)));
    if (digits == 0 || unit == 0) refuse(word, "is not a size such as 512, 4k, 1MiB or inf");
    const auto number = parse_number<uint64_t>(word.substr(0, digits));
    if (number && *number <= kUnbounded / unit) return *number * unit;
    refuse(word, R"(is too large for a size; the highest is "inf")");
  }

  Intervals parse_sizes(std::span<const std::string_view> items) const {
    Intervals sizes;
    for (const std::string_view item : items) {
      const auto ends = split(item, "-");
      if (ends.size() != 2 || std::ranges::count(item, '-') != 1) {
        refuse(item, R"(is neither a score nor a range of sizes such as "0-4k" or "4k-inf")");
      }
      sizes.push_back({parse_size(ends[0]), parse_size(ends[1])});
      if (sizes.back().first >= sizes.back().last) refuse(item, "must end above its start");
    }
    return merge_intervals(std::move(sizes));
  }

  uint64_t parse_team_size(std::string_view word) const {
    if (is_infinity(word)) return kUnbounded;
    const auto size = parse_number<uint64_t>(word);
    if (!size) refuse(word, "is not a number of ranks");
    return *size;
  }

  Intervals parse_teams(std::string_view field) const {
    if (field.back() != ']') refuse(field, R"(must end with "]")");
    Intervals teams;
    for (const std::string_view item : split(field.substr(1, field.size() - 2), ",")) {
      const auto ends = split(item, "-");
      if (ends.size() > 2 || std::ranges::count(item, '-') + 1 != std::ssize(ends)) {
        refuse(item, R"(is not a team size such as "4", "2-8" or "8-inf")");
      }
      teams.push_back(
          {std::max<uint64_t>(parse_team_size(ends.front()), 1), parse_team_size(ends.back())});
      if (teams.back().first > teams.back().last) refuse(item, "holds no team size");
    }
    if (teams.empty()) refuse(field, "holds no team size");
    return merge_intervals(std::move(teams));
  }

  const Variable& variable_;
  std::vector<std::string_view> seen_;
};

std::string format_intervals(const Intervals& intervals) {
  return join(intervals, ",", [](Interval each) {
    const std::string end = each.last == kUnbounded ? "inf" : std::to_string(each.last);
    return each.first == each.last ? end : fmt::format("{}-{}", each.first, end);
  });
}

std::string format_keywords(EnumSet members, bool is_memory) {
  std::vector<std::string_view> names;
  for (const Keyword& word : kKeywords) {
    if (word.is_memory != is_memory || word.members == 0 || (word.members & ~members) != 0)
      continue;
    names.push_back(split(word.names, " ").front());
    members &= ~word.members;
  }
  return join(names, ",");
}

}  // namespace

const Interval* interval_at(const Intervals& intervals, uint64_t value) {
  const auto found = std::ranges::lower_bound(intervals, value, {}, &Interval::last);
  return found != intervals.end() && found->first <= value ? &*found : nullptr;
}

std::vector<TypedTerm> parse_terms(const Variable& variable, std::string_view text) {
  std::vector<TypedTerm> terms;
  for (const std::string_view piece : split(text, "#")) {
    if (!split(piece, ":,").empty()) terms.push_back(TermParser(variable).parse(piece));
  }
  return terms;
}

std::string format_term(const Term& term) {
  const Term every;
  std::vector<std::string> fields;
  if (term.collectives != every.collectives)
    fields.push_back(format_keywords(term.collectives, false));
  if (term.memories != every.memories) fields.push_back(format_keywords(term.memories, true));
  if (term.sizes != every.sizes) fields.push_back(format_intervals(term.sizes));
  if (term.teams != every.teams)
    fields.push_back(fmt::format("[{}]", format_intervals(term.teams)));
  if (term.score) fields.push_back(format_score(*term.score));
  if (!term.algorithm.empty()) fields.push_back('@' + term.algorithm);
  return join(fields, ":");
}

std::string format_score(uint32_t score) {
  return score == kInfiniteScore ? "inf" : std::to_string(score);
}

std::string locate(const Variable& variable, std::string_view word) {
  std::string_view before =
      std::string_view(variable.text).substr(0, word.data() - variable.text.data());
  if (before.starts_with("\xEF\xBB\xBF")) before.remove_prefix(3);
  const auto line = std::ranges::count(before, '\n') + 1;
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  constexpr size_t kLongestQuote = 60;
  const std::string quote = printable(word.substr(0, kLongestQuote));
  return fmt::format("\"{}{}\" at {}column {}", quote, word.size() > kLongestQuote ? "..." : "",
                     line > 1 ? fmt::format("line {}, ", line) : "", column);
}

void check_length(const Variable& variable) {
  if (const size_t bytes = variable.text.size(); bytes > kLongestSetting)
    variable.refuse("it is {} bytes long, and the limit is {}", bytes, kLongestSetting);
}

}  // namespace tutti
