// NVIDIA's Multi-Process Service, which lets ranks on one GPU run at the same time.
#pragma once

#include <sys/types.h>

#include "program.h"
#include "support/os.h"

namespace tutti::launcher {

// Starts a private daemon, unless the user already runs one. A failure is one warning.
//
// A forked keeper owns the daemon and its folders. It removes them once this object is gone from
// the launcher and from every fork of it, however those ended.
class Mps {
 public:
  explicit Mps(int ranks_per_gpu);
  Mps(const Mps&) = delete;
  Mps& operator=(const Mps&) = delete;
  ~Mps();  // waits for the keeper, so that the next job finds the GPU free

  // What makes a process a client.
  const EnvironmentChanges& environment() const { return environment_; }

 private:
  Descriptor lifeline_;
  pid_t keeper_ = -1;
  EnvironmentChanges environment_;
};

}  // namespace tutti::launcher
