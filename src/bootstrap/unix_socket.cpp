#include "bootstrap/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "bootstrap/membership.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr std::string_view kGreeting = "another user runs rank ";

struct UnixAddress {
  sockaddr_un name{.sun_family = AF_UNIX};
  socklen_t length;

  // The leading zero byte puts it in the abstract namespace.
  UnixAddress(uint64_t key, uint64_t user, int rank) {
    const char* end = fmt::format_to(&name.sun_path[1], "tutti/{:016x}/{}/{}", key, rank, user);
    length = end - reinterpret_cast<const char*>(&name);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

// Takes the descriptor, and says whether this user sent the message.
bool read_controls(msghdr& message, Descriptor& descriptor) {
  bool ours = false;
  for (cmsghdr* each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each)) {
    if (each->cmsg_type == SCM_CREDENTIALS) {
      ucred sender{};
      std::memcpy(&sender, CMSG_DATA(each), sizeof sender);
      ours = sender.uid == getuid();
    } else if (each->cmsg_type == SCM_RIGHTS) {
      for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= each->cmsg_len; at += sizeof(int)) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(each) + at, sizeof number);
        descriptor = Descriptor(number);
      }
    }
  }
  return ours;
}

}  // namespace

UnixSocket::UnixSocket(uint64_t key, int rank)
    : key_(key), user_(user_id()), rank_(rank), socket_(AF_UNIX, SOCK_DGRAM) {
  if (!socket_.set_option(SOL_SOCKET, SO_PASSCRED)) fail_with_errno("open a socket");
  const UnixAddress address(key, user_, rank);
  if (bind(socket_.number(), address.get(), address.length) == 0) return;
  if (errno != EADDRINUSE) fail_with_errno("name a socket");
  try_send(rank, kDuplicateNotice);
  throw claimed_twice(rank);
}

Error claimed_twice(int rank) {
  return {TUTTI_ERROR_MISMATCH, fmt::format("rank {} is claimed twice; give each process its own "
                                            "rank, and each job its own id or MASTER_PORT",
                                            rank)};
}

bool UnixSocket::try_send(int rank, std::string_view bytes, const Descriptor& descriptor) const {
  UnixAddress address(key_, user_, rank);
  iovec content{const_cast<char*>(bytes.data()), std::min(bytes.size(), kMaxBytes)};
  msghdr message{.msg_name = &address.name,
                 .msg_namelen = address.length,
                 .msg_iov = &content,
                 .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (descriptor) {
    auto* const rights = new (control.data()) cmsghdr{
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    new (CMSG_DATA(rights)) int(descriptor.number());
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  // Failures pass as the peer arrives or reads. If one does not, the wait's deadline names the
  // peer.
  return sendmsg(socket_.number(), &message, MSG_NOSIGNAL) >= 0;
}

std::optional<UnixSocket::Datagram> UnixSocket::try_receive() const {
  for (;;) {
    std::array<char, kMaxBytes> bytes;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))> controls;
    iovec content{bytes.data(), bytes.size()};
    msghdr message{.msg_iov = &content,
                   .msg_iovlen = 1,
                   .msg_control = controls.data(),
                   .msg_controllen = controls.size()};
    const ssize_t length = recvmsg(socket_.number(), &message, MSG_CMSG_CLOEXEC);
    if (length < 0) return std::nullopt;
    Datagram datagram;
    const bool ours = read_controls(message, datagram.descriptor);
    if ((message.msg_flags & MSG_TRUNC) != 0) continue;
    datagram.bytes.assign(bytes.data(), length);
    if (ours) return datagram;
    if (!datagram.bytes.starts_with(kGreeting)) continue;
    if (const auto rank = parse_number<int>(datagram.bytes.substr(kGreeting.size())))
      return Datagram{.other_users_rank = rank};
  }
}

// A connection sends nothing, so asking again and again cannot fill a late rank's queue.
bool UnixSocket::is_open(int rank) const {
  const UnixAddress address(key_, user_, rank);
  const Descriptor probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return !probe || connect(probe.number(), address.get(), address.length) == 0 ||
         errno != ECONNREFUSED;
}

std::vector<std::pair<int, uint64_t>> UnixSocket::all_of_key() const {
  const std::string name = fmt::format("@tutti/{:016x}/", key_);
  std::vector<std::pair<int, uint64_t>> all;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(name);
    if (at == std::string::npos) continue;
    const auto parts = split(std::string_view(line).substr(at + name.size()), "/");
    if (parts.size() != 2) continue;
    const auto rank = parse_number<int>(parts[0]);
    const auto user = parse_number<uint64_t>(parts[1]);
    if (rank && user) all.emplace_back(*rank, *user);
  }
  return all;
}

std::optional<uint64_t> UnixSocket::greet_other_user(int rank) const {
  for (const auto& [its_rank, user] : all_of_key()) {
    if (its_rank != rank || user == user_) continue;
    const UnixAddress address(key_, user, rank);
    const std::string greeting = fmt::format("{}{}", kGreeting, rank_);
    sendto(socket_.number(), greeting.data(), greeting.size(), MSG_NOSIGNAL, address.get(),
           address.length);
    return user;
  }
  return std::nullopt;
}

}  // namespace tutti
