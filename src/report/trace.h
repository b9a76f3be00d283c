// Turns records into a trace for Perfetto, in Chrome's JSON format.
#pragma once

#include "record/record_file.h"

namespace tutti {

// It has a row for each rank, and an arrow to each wait from the rank that was late for it.
std::string trace_of(std::vector<RecordFile> records);

}  // namespace tutti
