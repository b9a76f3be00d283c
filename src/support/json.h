// The one JSON layer, for topologies, records and benchmark results. People may have edited those
// files, so comments and keys in any letter case are accepted, and every value knows its line.
// nlohmann-json is slow to compile, so only json.cpp includes it.
#pragma once

#include "support/text.h"

namespace tutti {

// Whatever reads a value throws TUTTI_ERROR_SETTING, with the value's path and line.
struct Json {
  enum Kind { kNull, kBoolean, kNumber, kString, kList, kObject };

  Json(Kind of = kNull) : kind(of) {}
  Json(const std::convertible_to<std::string_view> auto& text) : kind(kString), scalar(text) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Json(Number value)
      : kind(std::is_same_v<Number, bool> ? kBoolean : kNumber), scalar(fmt::format("{}", value)) {}
  Json(std::initializer_list<std::pair<std::string, Json>> object) : kind(kObject) {
    for (const auto& [name, value] : object) add(name, value);
  }
  template <class Range, class Convert = std::identity>
  static Json list_of(const Range& items, Convert convert = {}) {
    Json list(kList);
    for (const auto& item : items) list.members.push_back(convert(item));
    return list;
  }
  void add(const std::string& name, Json value) {
    members.emplace_back(std::move(value)).key = name;
  }

  static Json parse(const std::string& source);
  // What holds no object takes one line, so that files read and compare well.
  std::string dump(const std::string& indent = "") const;

  [[noreturn]] void refuse(std::string_view cause) const;
  const Json& expect(Kind wanted) const;
  // For the top level. Both keys may be left out.
  void expect_format(std::string_view format, int newest_version) const;

  // A key whose value is null counts as absent.
  const Json* find(std::string_view name) const;
  const Json& at(std::string_view name) const;
  // The members of the list under `name`; none where it is absent.
  std::span<const Json> list(std::string_view name) const;

  const std::string& text() const { return expect(kString).scalar; }
  double real() const { return parse_number<double>(expect(kNumber).scalar).value_or(0); }
  int number(int least, int most) const;
  uint64_t count() const;
  std::string text_or_empty(std::string_view name) const;
  int number_or(std::string_view name, int fallback, int least, int most) const;

  // An unknown key may be a later release's or a typo, so it is ignored with a note.
  void note_unknown_keys(std::string_view known, std::vector<std::string>& notes) const;

  Kind kind;
  int line = 0;
  std::string path;             // as "nodes[0].gpus"
  std::string key;              // in its object; in lower case if it was parsed
  std::string scalar = "null";  // a string's text, or how any other scalar is written
  std::vector<Json> members;
};

}  // namespace tutti
