#include "tl/ucx/first_contact.h"

#include "tl/ucx/devices.h"

namespace tutti::ucx {

FirstContact::Verdict FirstContact::poll(const TeamView& team, int peer, Worker& worker,
                                         Endpoint*& endpoint) {
  constexpr std::chrono::milliseconds kInterval{250};
  constexpr std::chrono::seconds kTimeToSeeOutage{3};
  if (endpoint->has_answered || has_given_up_ || !team.oob.is_remote(peer)) return made;
  const Clock::time_point now = Clock::now();
  if (now < next_look_) return wait;
  next_look_ = now + kInterval;

  const bool is_out = !interface_works(team.info) || (excused_at_ && team.oob.silence_of(peer) > 0);
  if (is_out) excused_at_ = now;
  if (asked_at_ && endpoint->failure) {
    if (!excused_at_) excused_at_ = now;
    has_given_up_ = *asked_at_ > *excused_at_ + kTimeToSeeOutage;
    asked_at_.reset();
  } else if (!asked_at_ && !is_out) {
    endpoint = &worker.endpoint(endpoint->address);
    asked_at_ = now;
    return ask;
  }
  return has_given_up_ ? made : wait;
}

}  // namespace tutti::ucx
