// Which of a team's ranks are left, and whether those may go on as the job. Across hosts it asks
// each, so it takes a moment. One thread uses it at a time.
#pragma once

#include <optional>
#include <vector>

#include "bootstrap/oob.h"

namespace tutti {

class Survivors {
 public:
  // In a team that has failed, a host that is silent for `patience` seconds counts as cut off. In
  // one that has not, it is in an outage, and its ranks stay on the list.
  Survivors(int rank, int size, Oob& oob, bool has_failed, double patience);

  // The list, once it is known. Throws TUTTI_ERROR_PEER where ranks that are cut off from this one
  // may go on instead. Otherwise those are told, should they come back.
  std::optional<std::vector<int>> poll();
  // Throws TUTTI_ERROR_PEER if a rank has told this one so.
  static void check_not_left_behind(Oob& oob);

 private:
  void claim_job(const std::vector<int>& reached, const std::vector<int>& cut_off);

  int rank_;
  int size_;
  Oob& oob_;
  bool has_failed_;
  double patience_;
  Clock::time_point asked_at_ = Clock::now();
};

}  // namespace tutti
