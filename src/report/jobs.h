// What `tutti_info --watch` shows: the teams on this host, from two looks at their processes.
#pragma once

#include "record/snapshot.h"
#include "report/stragglers.h"

namespace tutti {

struct HostSample {
  std::vector<Snapshot> processes;
  int silent = 0;  // so many more did not answer
};

struct WatchedTeam {
  std::string id;
  std::string program;
  TeamWaits waits;  // between the two looks
  Stragglers stragglers;
  std::vector<RankSnapshot> ranks;  // those on this host, in order

  // By the first of those.
  struct Rate {
    std::string collective;
    std::string algorithm;
    double calls = 0;  // a second
    double bytes = 0;
  };
  std::vector<Rate> rates;
  Rate total;
};

struct WatchedJobs {
  std::vector<WatchedTeam> teams;
  int silent = 0;
};

WatchedJobs compare_samples(const HostSample& before, const HostSample& after);

// For a terminal, for programs, and for a Prometheus collector.
std::string describe(const WatchedJobs& jobs);
std::string to_json(const WatchedJobs& jobs);
std::string to_prometheus(const WatchedJobs& jobs);

}  // namespace tutti
