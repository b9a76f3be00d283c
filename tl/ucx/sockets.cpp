// UCX has no setting for this, and keeps each number that it is given. It gets them all from two
// calls in libucs, so that library's own imports of those are pointed here.
#include "tl/ucx/sockets.h"

#include <sys/socket.h>

#include "bootstrap/connection.h"
#include "bootstrap/private_socket.h"
#include "tl/ucx/imports.h"

namespace tutti::ucx {
namespace {

int adopt_socket(int socket) {
  if (socket >= 0) ride_out_outages(socket);
  return renumber_socket(socket);
}

int high_socket(int family, int type, int protocol) {
  return adopt_socket(socket(family, type, protocol));
}

int high_accept(int listener, sockaddr* address, socklen_t* length) {
  return adopt_socket(accept(listener, address, length));
}

}  // namespace

void renumber_sockets_of(const void* in_libucs) {
  redirect_import(in_libucs, "socket", reinterpret_cast<void*>(high_socket));
  redirect_import(in_libucs, "accept", reinterpret_cast<void*>(high_accept));
}

}  // namespace tutti::ucx
