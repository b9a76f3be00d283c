// Statuses, names and the version.
#include <array>

#include "api/boundary.h"
#include "support/vocabulary.h"

namespace {

// Fixed, so that keeping an error message cannot itself fail.
thread_local std::array<char, 2048> last_error{};

}  // namespace

tutti_status_t tutti::report_current_error() noexcept {
  const auto keep = [](std::string_view sentence) {
    last_error[sentence.copy(last_error.data(), last_error.size() - 1)] = '\0';
  };
  try {
    const Error error = current_error();
    keep(error.what());
    return error.status();
  } catch (...) {
    keep("out of memory");
    return TUTTI_ERROR_SYSTEM;
  }
}

const char* tutti_last_error() { return last_error.data(); }

const char* tutti_status_name(tutti_status_t status) {
  switch (status) {
    case TUTTI_OK: return "ok";
    case TUTTI_IN_PROGRESS: return "in progress";
    case TUTTI_ERROR_ARGUMENT: return "bad argument";
    case TUTTI_ERROR_SETTING: return "bad setting";
    case TUTTI_ERROR_UNSUPPORTED: return "unsupported";
    case TUTTI_ERROR_TIMEOUT: return "timed out";
    case TUTTI_ERROR_MISMATCH: return "ranks disagree";
    case TUTTI_ERROR_PEER: return "peer failed";
    case TUTTI_ERROR_ABORTED: return "aborted";
    case TUTTI_ERROR_SYSTEM: return "system error";
  }
  return "unknown status";
}

const char* tutti_version() { return TUTTI_VERSION_TEXT; }

// The names are string literals, and so end in a zero.
// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage)
const char* tutti_collective_name(tutti_collective_t collective) {
  return tutti::name_of(collective).data();
}
const char* tutti_type_name(tutti_type_t type) { return tutti::name_of(type).data(); }
const char* tutti_op_name(tutti_op_t op) { return tutti::name_of(op).data(); }
const char* tutti_memory_name(tutti_memory_t memory) { return tutti::name_of(memory).data(); }
// NOLINTEND(bugprone-suspicious-stringview-data-usage)

size_t tutti_type_size(tutti_type_t type) {
  return tutti::name_of(type).empty() ? 0 : tutti::kTypeSizes[type];
}
