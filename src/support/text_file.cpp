#include "support/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "support/error.h"
#include "support/os.h"
#include "support/vocabulary.h"

namespace tutti {

std::string read_text_file(const std::string& path, size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_with_errno("open it");
  std::string text;
  char block[4096];
  while (const ssize_t got = read(file.number(), block, sizeof block)) {
    if (got < 0) fail_with_errno("read it");
    if (text.append(block, got).size() > max_bytes)
      fail(TUTTI_ERROR_SETTING, "it is larger than the limit of {}", format_bytes(max_bytes));
  }
  if (const auto nul = std::ranges::find(text, '\0'); nul != text.end()) {
    fail(TUTTI_ERROR_SETTING, "line {} holds a NUL byte, as UTF-16 does; save it as UTF-8",
         std::count(text.begin(), nul, '\n') + 1);
  }
  return text;
}

bool replace_file(const std::string& path, std::string_view text, bool sync) {
  const std::string temporary =
      std::filesystem::path(path).replace_filename(fmt::format(".tutti-{:x}.tmp", random_word()));
  std::FILE* const file = std::fopen(temporary.c_str(), "wxe");
  if (!file) return false;
  if (struct stat old{}; stat(path.c_str(), &old) == 0) fchmod(fileno(file), old.st_mode & 0777);
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                       std::fflush(file) == 0 && (!sync || fsync(fileno(file)) == 0);
  if (std::fclose(file) == 0 && written && std::rename(temporary.c_str(), path.c_str()) == 0)
    return true;
  unlink(temporary.c_str());
  return false;
}

}  // namespace tutti
