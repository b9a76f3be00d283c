// UCX gives an endpoint up if its first connection fails, as in an outage. So nothing that must
// arrive goes to another host until a question has been answered on the endpoint, and until then a
// new one takes the place of one that fails. Used under the worker's lock.
#pragma once

#include <optional>

#include "core/transport/team_view.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

class FirstContact {
 public:
  enum Verdict {
    ask,  // send a question on `endpoint` now; its answer has to set Endpoint::has_answered
    wait,
    made,  // `endpoint` works, or keeps failing though its host answers
  };
  Verdict poll(const TeamView& team, int peer, Worker& worker, Endpoint*& endpoint);

 private:
  Clock::time_point next_look_;
  std::optional<Clock::time_point> asked_at_;    // the question that is open
  std::optional<Clock::time_point> excused_at_;  // the first failure, or the last sign of an outage
  bool has_given_up_ = false;
};

}  // namespace tutti::ucx
