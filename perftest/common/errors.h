// The two ways in which a run ends early.
#pragma once

#include <stdexcept>

namespace tutti::perftest {

// What was asked cannot be run. All ranks throw it together, so one of them reports it.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Something broke on this rank, and the others may not know.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tutti::perftest
