// Tells a team's peers that this rank went of its own accord, so that it is not taken for dead.
#pragma once

#include <functional>

#include "core/fault/flight_recorder.h"

namespace tutti {

// Unless `leave` came first, it speaks as the process exits, after `before_exit`.
class ExitNotice {
 public:
  ExitNotice(FlightRecorder& recorder, Oob& oob, std::function<void()> before_exit);
  ExitNotice(ExitNotice&&) = delete;
  ~ExitNotice();

  void leave(RankRecord::State how);
  void at_exit();

 private:
  FlightRecorder& recorder_;
  Oob& oob_;
  std::function<void()> before_exit_;
};

}  // namespace tutti
