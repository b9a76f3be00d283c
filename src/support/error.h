// The library's exception: a status, and a message that says what happened, on which rank, and what
// to do about it.
#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace tutti {

class Error : public std::runtime_error {
 public:
  Error(tutti_status_t status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  tutti_status_t status() const { return status_; }

 private:
  tutti_status_t status_;
};

template <class... Args>
[[noreturn]] void fail(tutti_status_t status, fmt::format_string<Args...> text, Args&&... args) {
  throw Error(status, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) {
  fail(TUTTI_ERROR_ARGUMENT, text, std::forward<Args>(args)...);
}

// Throws "cannot <action>: <errno's text>".
[[noreturn]] void fail_with_errno(std::string_view action);

// The exception being handled, as an Error.
Error current_error();

}  // namespace tutti
