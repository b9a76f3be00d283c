// Files that people may have typed.
#pragma once

#include <string>

namespace tutti {

// Throws with a cause that calls the file "it".
std::string read_text_file(const std::string& path, size_t max_bytes);

}  // namespace tutti
