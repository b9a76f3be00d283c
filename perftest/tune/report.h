// What a run of the tuner found: as tables, as the body of a tuning file, and as results.
#pragma once

#include <string>
#include <vector>

#include "results/results.h"
#include "tune/terms.h"

namespace tutti::perftest::tune {

std::string format_tables(const std::vector<Series>& all, Reach reach);
// Lines on the measurements that the budget had no room for.
Words describe_omissions(const std::vector<Series>& all);
// `notes` become comments.
std::string format_terms(const std::vector<Series>& all, Reach reach, const Words& notes);
// A row for each candidate at each size, whose fields follow `shared`.
std::vector<results::Row> rows_of(const Series& series, const std::vector<results::Field>& shared);

}  // namespace tutti::perftest::tune
