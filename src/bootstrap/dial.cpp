#include "bootstrap/dial.h"

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "bootstrap/interfaces.h"
#include "support/error.h"

namespace tutti {

Dial::Dial(const IpAddress& to) {
  Descriptor made(socket(to.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made && errno == EAFNOSUPPORT) {
    result_ = errno;
    return;
  }
  socket_ = PrivateSocket(std::move(made));
  socket_.set_option(SOL_SOCKET, SO_REUSEADDR);  // so that its port keeps no listener out
  result_ = connect(socket_.number(), to.get(), to.length()) == 0 ? 0 : errno;
}

int Dial::result() {
  pollfd state{socket_.number(), POLLOUT};
  socklen_t length = sizeof result_;
  if (result_ == EINPROGRESS && poll(&state, 1, 0) > 0)
    getsockopt(socket_.number(), SOL_SOCKET, SO_ERROR, &result_, &length);
  return result_;
}

AddressProbe::AddressProbe(std::vector<IpAddress> addresses, double timeout, bool is_other_host)
    : addresses_(std::move(addresses)),
      until_(Clock::now() +
             std::chrono::duration_cast<Clock::duration>(Seconds(std::min(timeout / 2, 10.0)))) {
  for (const IpAddress& each : addresses_) {
    const bool is_own = is_other_host && !interface_of(each).empty();
    dials_.push_back(is_own ? std::nullopt : std::optional<Dial>(each));
    results_.push_back(is_own ? EADDRINUSE : EINPROGRESS);
  }
}

bool AddressProbe::is_over() {
  constexpr std::chrono::milliseconds kForABetterOne{250};
  for (size_t i = 0; i < dials_.size(); ++i) {
    if (dials_[i]) results_[i] = dials_[i]->result();
  }
  const auto opened = std::ranges::find(results_, 0);
  if (opened != results_.end()) until_ = std::min(until_, Clock::now() + kForABetterOne);
  if (Clock::now() > until_) std::replace(results_.begin(), opened, EINPROGRESS, ETIMEDOUT);
  return std::find(results_.begin(), opened, EINPROGRESS) == opened;
}

std::string describe_failures(std::span<const IpAddress> addresses, std::span<const int> errors) {
  std::string text;
  for (size_t i = 0; i < addresses.size(); ++i) {
    const char* const why = errors[i] == EADDRINUSE    ? "both hosts have that address"
                            : errors[i] == EINPROGRESS ? "no answer"
                                                       : std::strerror(errors[i]);
    text += fmt::format("{}{} ({})", i > 0 ? " or " : "", addresses[i].text(), why);
  }
  return text;
}

}  // namespace tutti
