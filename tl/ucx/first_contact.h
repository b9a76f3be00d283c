// UCX gives an endpoint up if its first connection fails, as in an outage. So nothing that must
// arrive goes to another host until the worker there has taken the connection, and until then a new
// endpoint replaces one that fails. A packet would not do as the test: it starts UCP's handshake,
// and UCX before 1.14 can abort if a peer dies in that while the two are still connecting.
// Used under the worker's lock.
#pragma once

#include <optional>

#include "core/transport/team_view.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

class FirstContact {
 public:
  enum Verdict {
    ask,  // call Worker::confirm for `endpoint` now
    wait,
    made,  // `endpoint` works, or keeps failing though its host answers
  };
  Verdict poll(const TeamView& team, int peer, Worker& worker, Endpoint*& endpoint);

 private:
  Clock::time_point next_look_;
  std::optional<Clock::time_point> asked_at_;    // of the attempt that is under way
  std::optional<Clock::time_point> excused_at_;  // the first failure, or the last sign of an outage
  bool has_given_up_ = false;
};

}  // namespace tutti::ucx
