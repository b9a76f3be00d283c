#include "port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <vector>

#include "say.h"

namespace tutti::launcher {
namespace {

Descriptor open_socket(int family) {
  return Descriptor(checked(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket"));
}

// The port is free on every interface, since PyTorch's store listens on all of them.
int bind_free_port(const Descriptor& probe) {
  sockaddr_in address{.sin_family = AF_INET};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  checked(bind(probe.number(), generic, length), "cannot find a free port");
  checked(getsockname(probe.number(), generic, &length), "cannot find a free port");
  return ntohs(address.sin_port);
}

// An abstract socket's name has a port's scope, the network namespace, and dies with its holders.
bool bind_name(const Descriptor& claim, int port) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name = fmt::format("tutti_run/port/{}", port);
  name.copy(address.sun_path + 1, name.size());
  const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  const int result = bind(claim.number(), reinterpret_cast<sockaddr*>(&address), length);
  if (result < 0 && errno != EADDRINUSE) checked(result, "cannot claim a port");
  return result == 0;
}

}  // namespace

Port claim_port() {
  Descriptor claim = open_socket(AF_UNIX);
  std::vector<Descriptor> probes;  // kept open, so that the kernel offers a new port each time
  for (;;) {
    const int port = bind_free_port(probes.emplace_back(open_socket(AF_INET)));
    if (bind_name(claim, port)) return {port, std::move(claim)};
  }
}

}  // namespace tutti::launcher
