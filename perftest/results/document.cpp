// The JSON form, which docs/reference/file-formats.md specifies. A later release may add keys; only
// a change in the meaning of one raises the version.
#include "results/document.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/errors.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text_file.h"

namespace tutti::perftest::results {
namespace {

constexpr const char* kFormat = "tutti-results";
constexpr int kVersion = 1;
constexpr std::array kBetterNames{"lower", "higher", "neither"};

Field read_field(const Json& json) {
  if (json.kind == Json::kString) return {json.key, json.text()};
  if (json.kind != Json::kNumber) json.refuse("must be a string or a number");
  const double number = json.real();
  if (number == std::trunc(number) && std::abs(number) < 0x1p63)
    return {json.key, static_cast<int64_t>(number)};
  return {json.key, number};
}

Figure read_figure(const Json& json) {
  Figure figure{
      .name = json.key, .value = json.at("value").real(), .unit = json.text_or_empty("unit")};
  const auto* const name = std::ranges::find(kBetterNames, lower(json.at("better").text()));
  if (name == kBetterNames.end())
    json.at("better").refuse(R"(must be "lower", "higher" or "neither")");
  figure.better = static_cast<Better>(name - kBetterNames.begin());
  if (const Json* noise = json.find("noise")) figure.noise = noise->real();
  if (figure.noise < 0) json.at("noise").refuse("must not be negative");
  return figure;
}

Row read_row(const Json& json) {
  Row row{.ran_as = json.text_or_empty("ran_as"),
          .right = json.at("right").expect(Json::kBoolean).scalar == "true"};
  for (const Json& each : json.at("asked").expect(Json::kObject).members)
    row.asked.push_back(read_field(each));
  for (const Json& each : json.at("figures").expect(Json::kObject).members)
    row.figures.push_back(read_figure(each));
  return row;
}

Json rounded(double value, int digits) {
  Json number(Json::kNumber);
  number.scalar = fmt::format("{:.{}g}", value, digits);
  return number;
}

Json row_to_json(const Row& row) {
  Json asked(Json::kObject);
  for (const Field& field : row.asked)
    std::visit([&](const auto& value) { asked.add(field.name, value); }, field.value);
  Json figures(Json::kObject);
  for (const Figure& each : row.figures) {
    figures.add(each.name, {{"value", rounded(each.value, 6)},
                            {"unit", each.unit},
                            {"better", kBetterNames.at(static_cast<size_t>(each.better))},
                            {"noise", rounded(each.noise, 3)}});
  }
  return {{"asked", asked}, {"ran_as", row.ran_as}, {"right", row.right}, {"figures", figures}};
}

}  // namespace

Document read_document(const std::string& text) {
  const Json root = Json::parse(text);
  root.expect_format(kFormat, kVersion);
  for (const char* required : {"format", "version"}) root.at(required);
  Document document{.tutti_version = root.text_or_empty("tutti_version"),
                    .date = root.text_or_empty("date"),
                    .placement = root.text_or_empty("placement")};
  for (const Json& word : root.list("command")) document.command.push_back(word.text());
  if (const Json* settings = root.find("settings")) {
    for (const Json& each : settings->expect(Json::kObject).members)
      document.settings[upper(each.key)] = each.text();
  }
  if (const Json* topology = root.find("topology"))
    document.topology = topology->expect(Json::kObject).dump();
  for (const Json& each : root.at("rows").expect(Json::kList).members)
    document.rows.push_back(read_row(each));
  return document;
}

Document load_document(const std::string& path) try {
  return read_document(read_text_file(path, kMaxFileBytes));
} catch (const Error& error) {
  throw UsageError(fmt::format("results file \"{}\": {}", path, error.what()));
}

std::string to_json(const Document& document) {
  Json settings(Json::kObject);
  for (const auto& [name, value] : document.settings) settings.add(name, value);
  const Json root = {{"format", kFormat},
                     {"version", kVersion},
                     {"tutti_version", document.tutti_version},
                     {"date", document.date},
                     {"command", Json::list_of(document.command)},
                     {"placement", document.placement},
                     {"settings", settings},
                     {"topology", Json::parse(document.topology)},
                     {"rows", Json::list_of(document.rows, row_to_json)}};
  return root.dump() + '\n';
}

std::string value_of(const Field& field) {
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, field.value);
}

}  // namespace tutti::perftest::results
