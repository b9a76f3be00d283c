// Makes a rank late, and reads what Tutti has made of it.
#pragma once

#include <thread>

#include "support/clock.h"
#include "support/json.h"
#include "tests/harness/ranks.h"

namespace tutti::test {

// Only ranks with cores of their own can keep time to microseconds. Others make fewer calls, with a
// delay that stands out on a busy machine.
inline bool has_cores_for_eight() { return std::thread::hardware_concurrency() >= 12; }
inline int late_calls() { return has_cores_for_eight() ? 200 : 16; }

inline void be_late() {
  if (!has_cores_for_eight()) return sleep_ms(100);
  for (const auto end = Clock::now() + std::chrono::microseconds(50); Clock::now() < end;) {
  }
}

inline std::string report_on(const TeamPtr& team, tutti_topic_t topic) {
  tutti_query_t query = tutti_query_of(topic);
  query.team = team.get();
  const char* text = "";
  EXPECT_OK(tutti_report(&query, &text));
  return text;
}

inline Json stragglers_of(const TeamPtr& team) {
  return Json::parse(report_on(team, TUTTI_TOPIC_STRAGGLERS_JSON));
}

// Of the entry with the highest cost.
inline const Json& costliest(const Json& report) {
  return *std::ranges::max_element(report.list("ranks"), {},
                                   [](const Json& each) { return each.at("cost").real(); });
}

// Every rank asks, also the late one, which has waited for nobody itself.
inline void expect_named(Rank& rank, const TeamPtr& team, int late, uint64_t least_calls) {
  rank.meet();
  const Json report = stragglers_of(team);
  EXPECT_EQ(costliest(report).at("rank").count(), late) << report.dump();
  EXPECT_GE(costliest(report).at("last_arrivals").count(), least_calls) << report.dump();
  EXPECT_EQ(report.at("ranks_heard").count(), rank.size);
  rank.meet();
}

}  // namespace tutti::test
