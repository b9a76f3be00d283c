// NCCL's variables and a communicator's config, as far as they mean something to Tutti.
#pragma once

#include <nccl.h>

#include <string>

namespace tutti::drop_in {

// From the environment, or else from NCCL's files of settings. "" where it is not set.
std::string variable(const char* name);

// Loopback, if NCCL_SOCKET_IFNAME picks only that. Otherwise "": Tutti heeds the variable itself.
std::string interface_name();

struct Config {
  // Null gives the defaults. Throws for what NCCL refuses.
  explicit Config(const ncclConfig_t* given);

  bool blocks = true;
  int max_blocks = 0;
  std::string name;

  // For the real library, where it starts.
  ncclConfig_t whole = NCCL_CONFIG_INITIALIZER;
  std::string network;
};

}  // namespace tutti::drop_in
