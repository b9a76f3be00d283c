// Tells a team's peers that this rank went of its own accord, so that it is not taken for dead.
#pragma once

#include "core/fault/flight_recorder.h"

namespace tutti {

// Unless `leave` came first, it speaks as the process exits.
class ExitNotice {
 public:
  ExitNotice(FlightRecorder& recorder, Oob& oob);
  ExitNotice(ExitNotice&&) = delete;
  ~ExitNotice();

  void leave(RankRecord::State how);

 private:
  FlightRecorder& recorder_;
  Oob& oob_;
};

}  // namespace tutti
