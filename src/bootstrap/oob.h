// The out-of-band collectives by which a team's ranks meet and set up their transports. They are
// coroutines that poll the endpoint, on whichever thread runs set-up.
#pragma once

#include "bootstrap/oob_endpoint.h"

namespace tutti {

// Does a local step of set-up. A failure becomes the message, so that all ranks learn of it.
template <class Step>
OobMessage attempt(Step step) {
  try {
    if constexpr (std::is_void_v<decltype(step())>) {
      step();
      return {};
    } else {
      return step();
    }
  } catch (const std::exception& error) {
    return {.body = error.what(), .failed = true};
  }
}

// A step of set-up failed on some rank. All ranks throw it together, so the team can go on.
class SetUpFailed : public std::runtime_error {
  using runtime_error::runtime_error;
};

// As Oob::gather, among any ranks.
using Gather = std::function<Task(std::string_view step, const OobMessage& mine,
                                  std::vector<OobMessage>& all)>;

class Oob : public OobEndpoint {
 public:
  using OobEndpoint::OobEndpoint;

  // Completes `membership`, which has its key.
  Task open(Membership& membership, const std::string& interface);

  // Fills `all` by rank; this rank's entry has no descriptor. Across hosts, none has. One at a
  // time. Throws SetUpFailed.
  Task gather(std::string_view step, const OobMessage& mine, std::vector<OobMessage>& all);
  Task agree(std::string_view step, const OobMessage& mine);

  // The same between two ranks. Swaps on different topics, or with different peers, may be under
  // way together and beside a gather.
  Task swap(int peer, std::string_view topic, const OobMessage& mine, OobMessage& theirs);
  // One way, so that a rank that is stopped holds up no other.
  Task give(int peer, std::string_view topic, const OobMessage& mine);
  Task accept(int peer, std::string_view topic, OobMessage& theirs);

 private:
  // Up to so many ranks of several hosts exchange directly, so that a wait names the late one.
  static constexpr int kRadix = 16;

  // In master.cpp.
  class MasterCall;
  Task meet_at_master(Membership& membership, const std::string& interface);
  Task collect_addresses(Membership& membership, const std::string& interface,
                         std::vector<PeerAddress>& all);

  Task gather_across_hosts(std::string_view step, std::vector<OobMessage>& all);
};

}  // namespace tutti
