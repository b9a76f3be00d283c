// Checked reading of JSON that people may have typed. All refusals are TUTTI_ERROR_SETTING.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

// A value of a file, with its path and line for messages. Keys are looked up in any letter case.
class JsonValue {
 public:
  // The top level of a file.
  static JsonValue load(const std::string& file, size_t max_mebibytes);

  [[noreturn]] void refuse(std::string_view cause) const;
  // For the top level. Both keys may be left out.
  void expect_format(std::string_view format, int newest_version) const;

  std::optional<JsonValue> find(std::string_view key) const;
  JsonValue at(std::string_view key) const;
  // The members of the list under `key`; none where it is absent.
  std::vector<JsonValue> list(std::string_view key) const;

  std::string text() const;
  int number(int least, int most) const;
  uint64_t count() const;
  std::string text_or_empty(std::string_view key) const;
  int number_or(std::string_view key, int fallback, int least, int most) const;

  // An unknown key may be a later release's or a slip of the pen, so it is passed over aloud.
  void note_unknown_keys(std::string_view keys, std::vector<std::string>& notes) const;

 private:
  struct File;

  JsonValue(std::shared_ptr<const File> file, const nlohmann::json& json, std::string path)
      : file_(std::move(file)), json_(&json), path_(std::move(path)) {}

  std::shared_ptr<const File> file_;
  const nlohmann::json* json_;
  std::string path_;
};

// As a JSON string.
std::string quote(const std::string& text);

}  // namespace tutti
