#include "support/json.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/error.h"
#include "support/text.h"
#include "support/text_file.h"

namespace tutti {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestNesting = 16;

// Follows the parser through a text without keeping its values, and knows how far it has come. The
// parser's own callbacks would make it search a list anew after each object in it.
class Walk : public Json::json_sax_t {
 public:
  explicit Walk(const std::string& text) : text_(text), stream_(text) {}

  void run() {
    Json::sax_parse(stream_, this, Json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
  }

  bool null() final { return on_value(false); }
  bool boolean(bool /*value*/) final { return on_value(false); }
  bool number_integer(int64_t /*value*/) final { return on_value(false); }
  bool number_unsigned(uint64_t /*value*/) final { return on_value(false); }
  bool number_float(double /*value*/, const std::string& /*text*/) final { return on_value(false); }
  bool string(std::string& /*text*/) final { return on_value(false); }
  bool binary(binary_t& /*value*/) final { return on_value(false); }
  bool start_object(size_t /*count*/) final { return open(false); }
  bool start_array(size_t /*count*/) final { return open(true); }
  bool end_object() final { return close(); }
  bool end_array() final { return close(); }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) final {
    const std::string_view cause = error.what();  // "[its id] parse error at line 1, ..."
    const std::string_view words = cause.substr(cause.find(' ') + 1, 300);
    fail(TUTTI_ERROR_SETTING, "{}{}", words, words.starts_with("parse error") ? "" : at_line());
  }

 protected:
  // At the start of each value. False ends the walk, as it does from `key`.
  virtual bool on_value(bool is_list) = 0;

  // How many lists and objects are open.
  int depth() const { return depth_; }

  // Of the latest token. The parser has read one letter past a number.
  std::string at_line() {
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    const auto end = text_.begin() + std::max<std::streamoff>(read - 1, 0);
    return fmt::format(" (line {})", std::count(text_.begin(), end, '\n') + 1);
  }

 private:
  bool open(bool is_list) {
    const bool goes_on = on_value(is_list);
    ++depth_;
    return goes_on;
  }
  bool close() {
    --depth_;
    return true;
  }

  const std::string& text_;
  std::istringstream stream_;
  int depth_ = 0;
};

// Refuses bad syntax, deep nesting, and two equal keys, of which the parser would keep the last.
class Checker final : public Walk {
 public:
  using Walk::Walk;

  bool key(std::string& key) override {
    if (keys_[depth()].insert(lower(trim(key))).second) return true;
    fail(TUTTI_ERROR_SETTING, "an object has the key \"{:.60}\" twice{}", key, at_line());
  }

 private:
  bool on_value(bool /*is_list*/) override {
    if (depth() > kDeepestNesting) {
      fail(TUTTI_ERROR_SETTING, "it is nested too deeply{}", at_line());
    }
    keys_[depth() + 1].clear();
    return true;
  }

  std::array<std::set<std::string>, kDeepestNesting + 2> keys_;
};

Json parse(const std::string& text) {
  Checker(text).run();
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

std::string path_of_key(std::string_view owner, std::string_view key) {
  return fmt::format("{}{}{}", owner, owner.empty() ? "" : ".", key);
}

// Parsed values keep no position, so a refusal parses the text again.
class LineFinder final : public Walk {
 public:
  LineFinder(const std::string& text, const std::string& path) : Walk(text), path_(path) {}

  std::string find() {
    run();
    return line_;
  }

  bool key(std::string& key) override {
    name_level(path_of_key(levels_[depth() - 1].path, lower(trim(key))));
    return true;
  }

 private:
  struct Level {
    std::string path;     // of the latest value at this depth
    int next_index = -1;  // where that is a list
  };

  bool on_value(bool is_list) override {
    if (depth() > 0 && levels_[depth() - 1].next_index >= 0) {
      Level& list = levels_[depth() - 1];
      name_level(fmt::format("{}[{}]", list.path, list.next_index++));
    }
    levels_[depth()].next_index = is_list ? 0 : -1;
    if (levels_[depth()].path == path_) line_ = at_line();
    return line_.empty();
  }

  // All values under a key repeat it, so no more is kept than tells a path from the one sought.
  void name_level(const std::string& path) {
    levels_[depth()].path = path.substr(0, path_.size() + 1);
  }

  const std::string& path_;
  std::array<Level, kDeepestNesting + 2> levels_;
  std::string line_;
};

// A NUL would cut a report short at the C interface.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' '; }, ' ');
  return std::string(trim(text));
}

}  // namespace

struct JsonValue::File {
  explicit File(std::string whole) : text(std::move(whole)), json(parse(text)) {}

  std::string text;
  Json json;
};

JsonValue JsonValue::load(const std::string& file, size_t max_mebibytes) {
  const auto loaded = std::make_shared<const File>(read_text_file(file, max_mebibytes << 20));
  return {loaded, loaded->json, ""};
}

void JsonValue::refuse(std::string_view cause) const {
  fail(TUTTI_ERROR_SETTING, "{} {}{}", path_.empty() ? "the top level" : path_, cause,
       LineFinder(file_->text, path_).find());
}

void JsonValue::expect_format(std::string_view format, int newest_version) const {
  if (const auto given = find("format"); given && lower(given->text()) != format) {
    given->refuse(fmt::format("must be \"{}\"", format));
  }
  if (const int version = number_or("version", 1, 1, 1 << 20); version > newest_version) {
    fail(TUTTI_ERROR_SETTING, "it has version {}, and this release reads up to {}; upgrade Tutti",
         version, newest_version);
  }
}

std::optional<JsonValue> JsonValue::find(std::string_view key) const {
  if (!json_->is_object()) refuse("must be an object");
  for (const auto& [name, json] : json_->items()) {
    if (json.is_null() || lower(trim(name)) != key) continue;
    return JsonValue(file_, json, path_of_key(path_, key));
  }
  return std::nullopt;
}

JsonValue JsonValue::at(std::string_view key) const {
  if (auto value = find(key)) return *value;
  refuse(fmt::format("lacks \"{}\"", key));
}

std::vector<JsonValue> JsonValue::list(std::string_view key) const {
  std::vector<JsonValue> members;
  const auto value = find(key);
  if (!value) return members;
  if (!value->json_->is_array()) value->refuse("must be a list");
  for (const Json& each : *value->json_) {
    members.push_back({file_, each, fmt::format("{}[{}]", value->path_, members.size())});
  }
  return members;
}

std::string JsonValue::text() const {
  if (!json_->is_string()) refuse("must be a string");
  return printable(json_->get_ref<const std::string&>());
}

int JsonValue::number(int least, int most) const {
  const double value = json_->is_number() ? json_->get<double>() : least - 1.0;
  if (value < least || value > most || value != static_cast<int>(value)) {
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  }
  return static_cast<int>(value);
}

uint64_t JsonValue::count() const {
  if (!json_->is_number_unsigned()) refuse("must be a whole number, and not negative");
  return json_->get<uint64_t>();
}

std::string JsonValue::text_or_empty(std::string_view key) const {
  const auto value = find(key);
  return value ? value->text() : "";
}

int JsonValue::number_or(std::string_view key, int fallback, int least, int most) const {
  const auto value = find(key);
  return value ? value->number(least, most) : fallback;
}

void JsonValue::note_unknown_keys(std::string_view keys, std::vector<std::string>& notes) const {
  const auto known = split(keys, " ");
  for (const auto& each : json_->items()) {
    if (std::ranges::find(known, lower(trim(each.key()))) != known.end()) continue;
    notes.push_back(fmt::format("the key \"{:.60}\"{}{} is ignored{}", printable(each.key()),
                                path_.empty() ? "" : " of ", path_,
                                did_you_mean(each.key(), known)));
  }
}

std::string quote(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tutti
