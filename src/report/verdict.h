// Says from the flight recorder's files which rank diverged, and where.
#pragma once

#include <span>
#include <string>

#include "record/record_file.h"

namespace tutti {

// A paragraph for each team.
std::string verdict_on(std::span<const RecordFile> records);

}  // namespace tutti
