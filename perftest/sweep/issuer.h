// Issues calls in the form and at the pace that the options ask for, and times them.
#pragma once

#include <cstdint>
#include <vector>

#include "common/device.h"
#include "common/team.h"
#include "sweep/options.h"

namespace tutti::perftest::sweep {

class CallIssuer {
 public:
  // `calls` are taken in turn, round and round.
  CallIssuer(const Options& options, World& world, tutti_team_t* team, Gpu* gpu,
             std::vector<tutti_call_t> calls);

  // Collective. Makes `count` calls from `calls[first]` on, which have all ended when it returns.
  // Returns this rank's microseconds a call.
  double time(int64_t count, int64_t first = 0);

  // These three leave it to the caller to line the ranks up. The first returns when its call has
  // ended; the others take up to a window of calls.
  void call(int64_t index);
  void start(int64_t count, int64_t first);
  void finish(int64_t count, int64_t first);

 private:
  double time_isolated(int64_t count, int64_t first);
  double time_streaming(int64_t count, int64_t first);
  double time_graph(int64_t count, int64_t first);

  void issue(int64_t index);
  void retire(int64_t index);
  void drain();

  const Options& options_;
  World& world_;
  tutti_team_t* team_;
  Gpu* gpu_;
  tutti_stream_t stream_;
  std::vector<tutti_call_t> calls_;
  // Empty where plain calls do. Its size is a multiple of that of `calls_`, so that a slot always
  // holds the same call.
  std::vector<Request> requests_;
};

}  // namespace tutti::perftest::sweep
