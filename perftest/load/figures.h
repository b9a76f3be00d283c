// Measurements as the fields and figures of a results file.
#pragma once

#include <string>
#include <vector>

#include "common/test_case.h"
#include "load/latency.h"
#include "results/results.h"

namespace tutti::perftest {

// Each time is taken in this many rounds, whose spread is its noise.
inline constexpr int64_t kRounds = 5;

// In one rank's input.
int64_t bytes_of(const CallSpec& spec, int32_t ranks);

std::vector<results::Field> fields_of(const CallSpec& spec, int32_t ranks,
                                      const MemoryKind& memory);

// The median of `rounds`. By default it is a time.
results::Figure figure_of(std::string name, const std::vector<double>& rounds,
                          std::string unit = "us", results::Better better = results::Better::lower);

// Of a call that takes `microseconds`.
results::Figure bus_bandwidth(const CallSpec& spec, int32_t ranks, double microseconds);

// For each Part its p50, p99 and maximum, from "time", "time_p99" and "time_max" on.
std::vector<results::Figure> figures_of(const Latencies& latencies);

}  // namespace tutti::perftest
