#include "support/error.h"

#include <system_error>

namespace tutti {

void fail_with_errno(std::string_view action) {
  const int code = errno;
  fail(TUTTI_ERROR_SYSTEM, "cannot {}: {}", action, std::generic_category().message(code));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return {TUTTI_ERROR_SYSTEM, error.what()};
  } catch (...) {
    return {TUTTI_ERROR_SYSTEM, "a callback threw an exception"};
  }
}

}  // namespace tutti
