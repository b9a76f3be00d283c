// JSON whose values know their lines. nlohmann-json is slow to compile, so one file includes it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::perftest::results {

// All refusals are a UsageError that begins with the line.
struct Json {
  enum class Kind { null, flag, number, text, list, object };

  // Takes comments and a byte order mark.
  static Json parse(const std::string& source);

  [[noreturn]] void refuse(std::string_view cause) const;
  const Json& expect(Kind wanted) const;
  // Null for a key that is absent, or whose value is null.
  const Json* find(std::string_view name) const;
  const Json& at(std::string_view name) const;

  Kind kind = Kind::null;
  int line = 1;
  std::string key;   // in its object, in lower case
  std::string text;  // without spaces around it
  double number = 0;
  std::vector<Json> members;
};

std::string quote(const std::string& text);
// On one line.
std::string to_text(const Json& json);

std::string lower(std::string text);
std::string upper(std::string text);
// With spaces for control characters, and none around it.
std::string printable(std::string text);

}  // namespace tutti::perftest::results
