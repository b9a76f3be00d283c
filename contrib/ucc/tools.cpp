// The tables, parsers and printers that ucc_info, ucc_perftest and ucc_test_mpi import.
#include <string_view>

#include "handles.h"
#include "internal.h"
#include "support/text.h"

using namespace tutti;
using namespace tutti::ucc;

// NOLINTBEGIN(readability-identifier-naming): UCC names them.
extern "C" {
const char* ucc_memory_type_names[] = {"host", "cuda",         "cuda-managed",
                                       "rocm", "rocm-managed", "unknown"};
// ucc_info finds no components in the first, and hands the second back to be printed. A program may
// hold a copy of either, so they are no larger than UCC's.
void* ucc_global_config[18] = {};
void* ucc_config_global_list[2] = {};
}
// NOLINTEND(readability-identifier-naming)

void ucc_config_parser_print_all_opts(FILE* stream, const char* /*prefix*/,
                                      ucc_config_print_flags_t /*flags*/, void* /*tables*/) {
  const tutti_query_t query = tutti_query_of(TUTTI_TOPIC_SETTINGS);
  const char* text = nullptr;
  if (status_of(tutti_report(&query, &text)) == UCC_OK) std::fputs(text, stream);
}

ucc_status_t ucc_str_to_memunits(const char* text, size_t* number) {
  return guarded([&] {
    std::string word = lower(trim(text));
    if (word.ends_with('b')) word.pop_back();
    const size_t unit = word.empty() ? word.npos : std::string_view("kmgt").find(word.back());
    if (unit != word.npos) word.pop_back();
    const size_t shift = unit == word.npos ? 0 : 10 * (unit + 1);
    const auto digits = parse_number<size_t>(trim(word));
    if (!digits || *digits > SIZE_MAX >> shift) return UCC_ERR_INVALID_PARAM;
    *number = *digits << shift;
    return UCC_OK;
  });
}

// A line with no name is one more value for the name before it.
int ucc_ini_parse_file(FILE* file, IniHandler handler, void* context) {
  std::string text;
  for (int next = 0; (next = std::fgetc(file)) != EOF;) text += static_cast<char>(next);
  std::string section;
  std::string name;
  for (std::string_view line : split(text, "\n")) {
    line = trim(line.substr(0, line.find(';')));
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with('[') && line.ends_with(']')) {
      section = trim(line.substr(1, line.size() - 2));
      name.clear();
      continue;
    }
    if (const size_t sign = line.find_first_of("=:"); sign != line.npos) {
      name = trim(line.substr(0, sign));
      line = trim(line.substr(sign + 1));
    }
    if (name.empty()) return -1;
    if (handler(context, section.c_str(), name.c_str(), std::string(line).c_str()) == 0) return -1;
  }
  return 0;
}
