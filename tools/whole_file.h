// Output files that the user names, which are written whole or not at all.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "support/os.h"
#include "support/text_file.h"

namespace tutti {

[[noreturn]] inline void fail_to_write(const std::string& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot write \"" + path + "\"");
}

// Throws the reason if `path` cannot be written, and leaves it as it is.
inline void check_writable(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if ((fs::exists(path, ignored) && !fs::is_regular_file(path)) || !fs::path(path).has_filename())
    throw std::runtime_error("cannot write \"" + path + "\": it is not a regular file");
  if (fs::equivalent(path, "/dev/stdout", ignored) || fs::equivalent(path, "/dev/stderr", ignored))
    throw std::runtime_error("cannot write \"" + path + "\": the program's own output goes there");
  if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) fail_to_write(path);
  std::string probe = fs::weakly_canonical(path).replace_filename(".tutti-XXXXXX");
  if (!Descriptor(mkstemp(probe.data()))) fail_to_write(path);
  unlink(probe.c_str());
}

// A symbolic link stays a link.
inline void write_whole(const std::string& path, std::string_view text) {
  check_writable(path);
  if (!replace_file(std::filesystem::weakly_canonical(path), text, /*sync=*/true))
    fail_to_write(path);
}

}  // namespace tutti
