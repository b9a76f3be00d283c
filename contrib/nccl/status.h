// Errors, as exceptions inside the drop-in and as NCCL's results outside, and what NCCL_DEBUG
// prints.
#pragma once

#include <nccl.h>
#include <tutti/tutti.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace tutti::drop_in {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream all;
  (all << ... << parts);
  return all.str();
}

struct Failure : std::runtime_error {
  Failure(ncclResult_t result, const std::string& why) : std::runtime_error(why), result(result) {}
  ncclResult_t result;
};

template <class... Parts>
[[noreturn, gnu::cold]] void fail(ncclResult_t result, const Parts&... why) {
  throw Failure(result, text(why...));
}

// With the thread's latest message from Tutti.
Failure failure_of(tutti_status_t status);
inline void check(tutti_status_t status) {
  if (status < 0) throw failure_of(status);
}

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) fail(ncclInvalidArgument, name, " is null");
  return *pointer;
}

// The exception being handled.
Failure current_failure();
// Keeps the message for ncclGetLastError, and gives the result.
ncclResult_t report(const char* function, const Failure& failure);

// What every exported function does. `body` returns a result, or nothing for a success.
template <class Body>
ncclResult_t guarded(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return report(function, current_failure());
  }
}

// The last two are NCCL's INFO, with INIT and with COLL in NCCL_DEBUG_SUBSYS.
enum class Level { version = 1, warn = 2, info = 4, call = 8 };
bool logs(Level level);
void log(Level level, const std::string& line);
// Makes the next line read those variables again.
void forget_log_level();

}  // namespace tutti::drop_in
