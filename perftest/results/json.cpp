#include "results/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <utility>

#include "common/errors.h"

namespace tutti::perftest::results {
namespace {

using Kind = Json::Kind;

constexpr size_t kDeepestNesting = 16;

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(const std::string& source) : source_(source), stream_(source) {}

  Json build() {
    open_.push_back({{.kind = Kind::list}});
    nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json,
                              /*strict=*/true, /*ignore_comments=*/true);
    return std::move(open_.front().json.members.front());
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({.kind = Kind::flag, .number = value ? 1. : 0.}); }
  bool number_integer(int64_t value) override { return add_number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return add_number(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) override { return add_number(value); }
  bool string(std::string& text) override {
    return add({.kind = Kind::text, .text = printable(text)});
  }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return open(Kind::object); }
  bool start_array(size_t) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& text) override {
    key_ = lower(printable(text));
    if (open_.back().keys.insert(key_).second) return true;
    refuse(fmt::format("an object has the key \"{:.60}\" twice", key_));
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    // "[its id] parse error at line 1, column 2: the cause", or "[its id] the cause".
    const std::string text = error.what();
    const size_t colon = text.find(": ");
    refuse(printable(text.substr((colon == std::string::npos ? text.find(' ') : colon) + 1, 200)));
  }

 private:
  struct Open {
    Json json;
    std::set<std::string> keys;
  };

  // The parser reads one character past a number, so the last one read does not count.
  int line() {
    const auto read =
        static_cast<size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < std::min(read, source_.size()); ++counted_) {
      if (source_[counted_] == '\n') ++line_;
    }
    return line_;
  }

  [[noreturn]] void refuse(std::string_view cause) {
    throw UsageError(fmt::format("line {}: {}", line(), cause));
  }

  Json placed(Json json) {
    json.line = line();
    json.key = std::exchange(key_, "");
    return json;
  }

  bool add(Json json) {
    open_.back().json.members.push_back(placed(std::move(json)));
    return true;
  }
  bool add_number(double value) { return add({.kind = Kind::number, .number = value}); }

  bool open(Kind kind) {
    if (open_.size() > kDeepestNesting) refuse("it is nested too deeply");
    open_.push_back({placed({.kind = kind})});
    return true;
  }

  bool close() {
    open_[open_.size() - 2].json.members.push_back(std::move(open_.back().json));
    open_.pop_back();
    return true;
  }

  const std::string& source_;
  std::istringstream stream_;
  std::vector<Open> open_;
  std::string key_;
  size_t counted_ = 0;
  int line_ = 1;
};

}  // namespace

Json Json::parse(const std::string& source) { return TreeBuilder(source).build(); }

void Json::refuse(std::string_view cause) const {
  throw UsageError(fmt::format("line {}: {} {}", line,
                               key.empty() ? "the value" : fmt::format("\"{:.60}\"", key), cause));
}

const Json& Json::expect(Kind wanted) const {
  constexpr std::array kNames{"null",     "true or false", "a number",
                              "a string", "a list",        "an object"};
  if (kind != wanted) refuse(fmt::format("must be {}", kNames.at(static_cast<size_t>(wanted))));
  return *this;
}

const Json* Json::find(std::string_view name) const {
  const auto found = std::ranges::find(expect(Kind::object).members, name, &Json::key);
  return found == members.end() || found->kind == Kind::null ? nullptr : &*found;
}

const Json& Json::at(std::string_view name) const {
  if (const Json* value = find(name)) return *value;
  refuse(fmt::format("lacks \"{}\"", name));
}

std::string quote(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string to_text(const Json& json) {
  if (json.kind == Kind::null) return "null";
  if (json.kind == Kind::flag) return json.number != 0 ? "true" : "false";
  if (json.kind == Kind::number) return fmt::format("{}", json.number);
  if (json.kind == Kind::text) return quote(json.text);
  const bool object = json.kind == Kind::object;
  std::string text;
  for (const Json& each : json.members) {
    if (!text.empty()) text += ", ";
    if (object) text += quote(each.key) + ": ";
    text += to_text(each);
  }
  return object ? "{" + text + "}" : "[" + text + "]";
}

std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string upper(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' '; }, ' ');
  text.erase(text.find_last_not_of(' ') + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace tutti::perftest::results
