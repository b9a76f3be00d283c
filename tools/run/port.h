// The job's MASTER_PORT.
#pragma once

#include "support/os.h"

namespace tutti::launcher {

// A TCP port that is free for the program to bind. The library derives the job's identity from
// the number and may never bind it, so other launchers keep off it while `claim` is open.
struct Port {
  int number;
  Descriptor claim;
};

Port claim_port();

}  // namespace tutti::launcher
