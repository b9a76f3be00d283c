// The JSON form, which docs/reference/file-formats.md specifies. A later release may add keys; only
// a change in the meaning of one raises the version.
#include "results/document.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/errors.h"
#include "results/json.h"

namespace tutti::perftest::results {
namespace {

constexpr const char* kFormat = "tutti-results";
constexpr int kVersion = 1;
constexpr std::array kBetterNames{"lower", "higher", "neither"};

std::string text_at(const Json& object, std::string_view key) {
  const Json* value = object.find(key);
  return value ? value->expect(Json::Kind::text).text : "";
}

Field read_field(const Json& json) {
  if (json.kind == Json::Kind::text) return {json.key, json.text};
  if (json.kind != Json::Kind::number) json.refuse("must be a string or a number");
  const bool whole = json.number == std::trunc(json.number) && std::abs(json.number) < 0x1p63;
  if (whole) return {json.key, static_cast<int64_t>(json.number)};
  return {json.key, json.number};
}

Figure read_figure(const Json& json) {
  Figure figure{.name = json.key,
                .value = json.at("value").expect(Json::Kind::number).number,
                .unit = text_at(json, "unit")};
  const Json& better = json.at("better").expect(Json::Kind::text);
  const auto* const name = std::ranges::find(kBetterNames, lower(better.text));
  if (name == kBetterNames.end()) better.refuse(R"(must be "lower", "higher" or "neither")");
  figure.better = static_cast<Better>(name - kBetterNames.begin());
  if (const Json* noise = json.find("noise")) {
    figure.noise = noise->expect(Json::Kind::number).number;
    if (figure.noise < 0) noise->refuse("must not be negative");
  }
  return figure;
}

Row read_row(const Json& json) {
  Row row{.ran_as = text_at(json, "ran_as"),
          .right = json.at("right").expect(Json::Kind::flag).number != 0};
  for (const Json& each : json.at("asked").expect(Json::Kind::object).members) {
    row.asked.push_back(read_field(each));
  }
  for (const Json& each : json.at("figures").expect(Json::Kind::object).members) {
    row.figures.push_back(read_figure(each));
  }
  return row;
}

void check_format(const Json& root) {
  const Json& format = root.at("format").expect(Json::Kind::text);
  if (lower(format.text) != kFormat) format.refuse(fmt::format("must be \"{}\"", kFormat));
  const Json& version = root.at("version").expect(Json::Kind::number);
  if (version.number < 1 || version.number != std::trunc(version.number)) {
    version.refuse("must be a whole number from 1 up");
  }
  if (version.number > kVersion) {
    version.refuse(fmt::format("is {}, and this release reads up to {}; upgrade Tutti",
                               version.number, kVersion));
  }
}

template <class Range, class Write>
std::string write_each(const Range& range, const char* between, Write write) {
  std::string text;
  for (const auto& each : range) text.append(text.empty() ? "" : between).append(write(each));
  return text;
}

std::string write_field(const Field& field) {
  const bool text = std::holds_alternative<std::string>(field.value);
  return quote(field.name) + ": " + (text ? quote(value_of(field)) : value_of(field));
}

std::string write_figure(const Figure& figure) {
  return fmt::format(R"({}: {{"value": {:.6g}, "unit": {}, "better": "{}", "noise": {:.3g}}})",
                     quote(figure.name), figure.value, quote(figure.unit),
                     kBetterNames.at(static_cast<size_t>(figure.better)), figure.noise);
}

std::string write_row(const Row& row) {
  return fmt::format(R"(    {{
      "asked": {{{}}},
      "ran_as": {}, "right": {},
      "figures": {{
        {}
      }}
    }})",
                     write_each(row.asked, ", ", write_field), quote(row.ran_as), row.right,
                     write_each(row.figures, ",\n        ", write_figure));
}

}  // namespace

Document read_document(const std::string& text) {
  if (text.size() > kMaxFileBytes) {
    throw UsageError(fmt::format("it is larger than the limit of {} MiB", kMaxFileBytes >> 20));
  }
  const Json root = Json::parse(text);
  check_format(root);
  Document document{.tutti_version = text_at(root, "tutti_version"),
                    .date = text_at(root, "date"),
                    .placement = text_at(root, "placement")};
  if (const Json* command = root.find("command")) {
    for (const Json& word : command->expect(Json::Kind::list).members) {
      document.command.push_back(word.expect(Json::Kind::text).text);
    }
  }
  if (const Json* settings = root.find("settings")) {
    for (const Json& each : settings->expect(Json::Kind::object).members) {
      document.settings[upper(each.key)] = each.expect(Json::Kind::text).text;
    }
  }
  if (const Json* topology = root.find("topology")) {
    document.topology = to_text(topology->expect(Json::Kind::object));
  }
  for (const Json& each : root.at("rows").expect(Json::Kind::list).members) {
    document.rows.push_back(read_row(each));
  }
  return document;
}

std::string to_json(const Document& document) {
  const auto setting = [](const auto& each) {
    return quote(each.first) + ": " + quote(each.second);
  };
  return fmt::format(R"({{
  "format": "{}",
  "version": {},
  "tutti_version": {},
  "date": {},
  "command": [{}],
  "placement": {},
  "settings": {{{}}},
  "topology": {},
  "rows": [
{}
  ]
}}
)",
                     kFormat, kVersion, quote(document.tutti_version), quote(document.date),
                     write_each(document.command, ", ", quote), quote(document.placement),
                     write_each(document.settings, ", ", setting),
                     to_text(Json::parse(document.topology)),
                     write_each(document.rows, ",\n", write_row));
}

std::string value_of(const Field& field) {
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, field.value);
}

}  // namespace tutti::perftest::results
