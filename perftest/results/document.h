// A results file as a value, and its two forms.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "results/results.h"

namespace tutti::perftest::results {

inline constexpr size_t kMaxFileBytes = size_t{8} << 20;

struct Document {
  std::string tutti_version;
  std::string date;
  Words command;
  std::string placement;
  std::map<std::string, std::string> settings;  // by their names in upper case
  std::string topology = "{}";                  // JSON
  std::vector<Row> rows;

  bool operator==(const Document&) const = default;
};

// Throws an Error that gives the line and the cause.
Document read_document(const std::string& text);
// Throws a UsageError that names the file too.
Document load_document(const std::string& path);
std::string to_json(const Document& document);
std::string to_csv(const std::vector<Row>& rows);

std::string value_of(const Field& field);

}  // namespace tutti::perftest::results
