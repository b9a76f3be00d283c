// tutti_compare's output: times, and each peer's time over Tutti's.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "compare/timing.h"

namespace tutti::perftest::compare {

class Table {
 public:
  // Has the columns of `modes`; or, where they are all plain, those of all the plain ones.
  Table(int32_t ranks, std::vector<Mode> modes);

  std::string heading() const;

  // Keeps Tutti's times for the rows that follow.
  std::string row(const BackendEntry& entry, const CallSpec& spec, const Result& result,
                  const std::string& choice);
  // The least ratio and the geometric mean of each column since the last summary; "" if none.
  std::string summary(const BackendEntry& entry, const Collective& collective);

 private:
  struct Column {
    const char* name;
    Mode mode;
    const char* figure = "time";
    bool triggered = false;      // which of Tutti's rows a ratio divides by
    std::vector<double> ratios;  // since the last summary
  };
  using Key = std::tuple<bool, const Collective*, int64_t>;  // triggered, collective, count

  int32_t ranks_;
  std::map<Key, Result> ours_;
  std::vector<Column> times_;
  std::vector<Column> ratios_;
};

}  // namespace tutti::perftest::compare
