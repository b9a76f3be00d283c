// The tuning file, which docs/reference/file-formats.md specifies.
#pragma once

#include <span>
#include <string>

#include "select/tuning.h"
#include "topo/profile.h"

namespace tutti {

// Puts the file's terms under all others of `tuning`, which comes from read_tuning. Throws
// TUTTI_ERROR_SETTING with file, line and cause, and then leaves `tuning` as it was.
void load_tune_file(std::span<const TransportTraits> transports, const std::string& path,
                    Tuning& tuning);

// All of a file but its entries.
std::string tune_file_header(const Profile& profile);

// What to say where the file was measured on something other than `here`; or else "".
std::string misfit_of(const TuneFile& file, const Profile& here);

}  // namespace tutti
