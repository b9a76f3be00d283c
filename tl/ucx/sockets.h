// Keeps UCX's TCP connections, of which there is one for each peer, off the descriptors that the
// program can use, and open through an outage. For library.cpp alone.
#pragma once

namespace tutti::ucx {

// `in_libucs` is any function of that library, which has yet to make a socket.
void renumber_sockets_of(const void* in_libucs);

}  // namespace tutti::ucx
