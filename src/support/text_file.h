// Reads and writes whole files.
#pragma once

#include <string>

namespace tutti {

// Throws with a cause that calls the file "it".
std::string read_text_file(const std::string& path, size_t max_bytes);

// Writes a temporary file and renames it, so that `path` has all of `text` or stays as it was. Its
// mode is kept. With `sync`, the data has reached the disk. If the result is false, errno says why.
[[nodiscard]] bool replace_file(const std::string& path, std::string_view text, bool sync);

}  // namespace tutti
