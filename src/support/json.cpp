#include "support/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/error.h"

namespace tutti {
namespace {

// nlohmann's own tree keeps no lines, and of two equal keys it would silently keep the last.
class JsonParser final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonParser(const std::string& source) : source_(source), stream_(source) {}

  Json run() {
    nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return std::move(file_.members.front());
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& text) override { return add(trim(printable(text))); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*count*/) override { return add(Json::kObject); }
  bool start_array(size_t /*count*/) override { return add(Json::kList); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool key(std::string& text) override {
    key_ = lower(trim(printable(text)));
    if (open_.back().keys.insert(key_).second) return true;
    fail(TUTTI_ERROR_SETTING, "an object has the key \"{:.60}\" twice (line {})", key_, line());
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();  // "[its id] parse error at line 1, ..."
    const std::string cause = printable(what.substr(what.find(' ') + 1, 300));
    if (cause.starts_with("parse error")) throw Error(TUTTI_ERROR_SETTING, cause);
    fail(TUTTI_ERROR_SETTING, "{} (line {})", cause, line());
  }

 private:
  struct Container {
    Json* value;
    std::set<std::string> keys;
  };

  // Of the latest token. The parser has read one character past a number.
  int line() {
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < read; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  bool add(Json value) {
    constexpr size_t kMaxDepth = 17;
    value.line = line();
    if (open_.size() > kMaxDepth)
      fail(TUTTI_ERROR_SETTING, "it is nested too deeply (line {})", line_);
    Json& parent = *open_.back().value;
    // Each value repeats its parent's path, so that is kept short.
    if (parent.kind == Json::kList) {
      value.path = fmt::format("{:.60}[{}]", parent.path, parent.members.size());
    } else if (parent.kind == Json::kObject) {
      value.path = fmt::format("{:.60}{}{:.60}", parent.path, parent.path.empty() ? "" : ".", key_);
    }
    parent.add(std::exchange(key_, ""), std::move(value));
    if (parent.members.back().kind >= Json::kList) open_.push_back({&parent.members.back()});
    return true;
  }

  const std::string& source_;
  std::istringstream stream_;
  Json file_;  // its one member is the top level
  std::vector<Container> open_ = {{&file_}};
  std::string key_;
  std::streamoff counted_ = 0;
  int line_ = 1;
};

bool holds_an_object(const Json& value) {
  return std::ranges::any_of(value.members, [](const Json& each) {
    return each.kind == Json::kObject || holds_an_object(each);
  });
}

}  // namespace

Json Json::parse(const std::string& source) { return JsonParser(source).run(); }

std::string Json::dump(const std::string& indent) const {
  if (kind < kString) return scalar;
  if (kind == kString)
    return nlohmann::json(scalar).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const std::string inner = indent + "  ";
  const bool tall = holds_an_object(*this);
  std::string body = join(members, tall ? ",\n" + inner : ", ", [&](const Json& each) {
    return (kind == kObject ? Json(each.key).dump() + ": " : "") + each.dump(inner);
  });
  if (tall) body = fmt::format("\n{}{}\n{}", inner, body, indent);
  return kind == kObject ? fmt::format("{{{}}}", body) : fmt::format("[{}]", body);
}

void Json::refuse(std::string_view cause) const {
  fail(TUTTI_ERROR_SETTING, "{} {} (line {})", path.empty() ? "the top level" : path, cause, line);
}

const Json& Json::expect(Kind wanted) const {
  constexpr std::array kNames = {"null",     "true or false", "a number",
                                 "a string", "a list",        "an object"};
  if (kind != wanted) refuse(fmt::format("must be {}", kNames[wanted]));
  return *this;
}

void Json::expect_format(std::string_view format, int newest_version) const {
  if (const Json* given = find("format"); given && lower(given->text()) != format)
    given->refuse(fmt::format("must be \"{}\"", format));
  if (const int version = number_or("version", 1, 1, 1 << 20); version > newest_version) {
    at("version").refuse(fmt::format("is {}, and this release reads up to {}; upgrade Tutti",
                                     version, newest_version));
  }
}

const Json* Json::find(std::string_view name) const {
  const auto found = std::ranges::find(expect(kObject).members, name, &Json::key);
  return found == members.end() || found->kind == kNull ? nullptr : &*found;
}

const Json& Json::at(std::string_view name) const {
  if (const Json* value = find(name)) return *value;
  refuse(fmt::format("lacks \"{}\"", name));
}

std::span<const Json> Json::list(std::string_view name) const {
  return find(name) ? at(name).expect(kList).members : std::span<const Json>();
}

int Json::number(int least, int most) const {
  const auto value = parse_number<int>(scalar);
  if (kind == kNumber && value && *value >= least && *value <= most) return *value;
  refuse(fmt::format("must be a whole number from {} to {}", least, most));
}

uint64_t Json::count() const {
  if (const auto value = parse_number<uint64_t>(scalar); kind == kNumber && value) return *value;
  refuse("must be a whole number, and not negative");
}

std::string Json::text_or_empty(std::string_view name) const {
  return find(name) ? at(name).text() : "";
}

int Json::number_or(std::string_view name, int fallback, int least, int most) const {
  return find(name) ? at(name).number(least, most) : fallback;
}

void Json::note_unknown_keys(std::string_view known, std::vector<std::string>& notes) const {
  for (const Json& each : members) {
    if (is_one_of(each.key, known)) continue;
    notes.push_back(fmt::format("the key \"{:.60}\"{}{} is ignored{}", each.key,
                                path.empty() ? "" : " of ", path,
                                did_you_mean(each.key, split(known, " "))));
  }
}

}  // namespace tutti
