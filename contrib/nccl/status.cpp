#include "status.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <fstream>
#include <mutex>

#include "settings.h"

namespace tutti::drop_in {
namespace {

// As in NCCL, it is the process's: PyTorch asks for it with no communicator.
struct LastError {
  std::mutex mutex;
  std::string message;
};

LastError& last_error() {
  static auto* const last = new LastError;  // threads outlive statics
  return *last;
}

std::atomic<int> known_levels = -1;

std::string in_capitals(std::string words) {
  std::erase(words, ' ');
  for (char& each : words) each = static_cast<char>(std::toupper(static_cast<unsigned char>(each)));
  return words;
}

// The subsystems are a list, which "^" in front turns round.
int read_levels() {
  const std::string word = in_capitals(variable("NCCL_DEBUG"));
  const int errors = static_cast<int>(Level::version) | static_cast<int>(Level::warn);
  if (word == "VERSION") return static_cast<int>(Level::version);
  if (word == "WARN") return errors;
  if (word != "INFO" && word != "ABORT" && word != "TRACE") return 0;
  std::string list = in_capitals(variable("NCCL_DEBUG_SUBSYS"));
  const bool excludes = list.starts_with('^');
  list = "," + (list.empty() ? "INIT" : list.substr(excludes ? 1 : 0)) + ",";
  const auto if_picked = [&](const char* name, Level level) {
    const bool is_listed = std::min(list.find(name), list.find(",ALL,")) != std::string::npos;
    return is_listed != excludes ? static_cast<int>(level) : 0;
  };
  return errors | if_picked(",INIT,", Level::info) | if_picked(",COLL,", Level::call);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string whole = name.data();
  return whole.substr(0, whole.find('.'));
}

std::string log_file() {
  std::string path = variable("NCCL_DEBUG_FILE");
  for (const auto& [mark, value] : {std::pair("%h", host_name()), {"%p", text(getpid())}}) {
    for (size_t at = path.find(mark); at != std::string::npos; at = path.find(mark, at))
      path.replace(at, 2, value);
  }
  return path;
}

}  // namespace

// A deadline is no ncclTimeout, which callers built before NCCL 2.30 do not know.
Failure failure_of(tutti_status_t status) {
  switch (status) {
    case TUTTI_ERROR_ARGUMENT: return {ncclInvalidArgument, tutti_last_error()};
    case TUTTI_ERROR_TIMEOUT:
    case TUTTI_ERROR_PEER: return {ncclRemoteError, tutti_last_error()};
    case TUTTI_ERROR_SYSTEM: return {ncclSystemError, tutti_last_error()};
    default: return {ncclInvalidUsage, tutti_last_error()};
  }
}

Failure current_failure() try { throw; } catch (const Failure& failure) {
  return failure;
} catch (const std::exception& error) {
  return {ncclSystemError, error.what()};
}

// A watchdog that polls finds the same error again and again, and it is logged once.
ncclResult_t report(const char* function, const Failure& failure) {
  const std::string message = text(function, ": ", failure.what());
  const std::scoped_lock lock(last_error().mutex);
  if (last_error().message != message) log(Level::warn, message);
  last_error().message = message;
  return failure.result;
}

bool logs(Level level) {
  int levels = known_levels.load(std::memory_order_relaxed);
  if (levels < 0) known_levels = levels = read_levels();
  return (levels & static_cast<int>(level)) != 0;
}

// To standard output, as NCCL does.
void log(Level level, const std::string& line) {
  if (!logs(level)) return;
  const std::string whole = text(host_name(), ":", getpid(), " NCCL ",
                                 level == Level::warn ? "WARN" : "INFO", " Tutti: ", line, "\n");
  if (std::ofstream file(log_file(), std::ios::app); file << whole) return;
  std::fputs(whole.c_str(), stdout);
  std::fflush(stdout);
}

void forget_log_level() { known_levels = -1; }

}  // namespace tutti::drop_in

using namespace tutti::drop_in;

extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kMeanings = {"no error",
                                    "CUDA reported an error (ncclGetLastError says which)",
                                    "the system reported an error (ncclGetLastError says which)",
                                    "internal error",
                                    "invalid argument (ncclGetLastError says which)",
                                    "invalid usage (ncclGetLastError says why)",
                                    "another rank is late, has failed or has gone",
                                    "in progress",
                                    "timeout"};
  const auto index = static_cast<size_t>(result);
  return index < kMeanings.size() ? kMeanings[index] : "unknown result";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::array<char, 4096> copy;  // which a static destructor can still use
  const std::scoped_lock lock(last_error().mutex);
  copy[last_error().message.copy(copy.data(), copy.size() - 1)] = '\0';
  return copy.data();
}

}  // extern "C"
