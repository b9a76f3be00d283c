#include "support/text_file.h"

#include <algorithm>
#include <cstdio>
#include <memory>

#include "support/error.h"
#include "support/vocabulary.h"

namespace tutti {

std::string read_text_file(const std::string& path, size_t max_bytes) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) fail_with_errno("open it");
  std::string text;
  for (char block[4096]; std::feof(file.get()) == 0;) {
    text.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (std::ferror(file.get()) != 0) fail_with_errno("read it");
    if (text.size() > max_bytes) {
      fail(TUTTI_ERROR_SETTING, "it is larger than the limit of {}", format_bytes(max_bytes));
    }
  }
  if (const auto nul = std::ranges::find(text, '\0'); nul != text.end()) {
    fail(TUTTI_ERROR_SETTING, "line {} holds a NUL byte, as UTF-16 does; save it as UTF-8",
         std::count(text.begin(), nul, '\n') + 1);
  }
  return text;
}

}  // namespace tutti
