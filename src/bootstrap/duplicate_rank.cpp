#include "bootstrap/duplicate_rank.h"

#include <algorithm>

#include "bootstrap/ancestry.h"
#include "bootstrap/launcher.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// For a duplicate that has yet to be started, and for one that is seen to be starting.
constexpr auto kTimeToStart = 1s;
constexpr auto kTimeToConnect = 5s;
// Looking for one takes time in proportion to the processes on the host, in each of them.
constexpr int kMaxRanksThatLook = 64;

constexpr std::string_view kStep = "the job";

// Ranks that are started by hand, each from a shell of its own, look the same as ranks of two jobs.
bool has_two_starters_on_a_host(const Membership& membership,
                                std::span<const OobMessage> starters) {
  std::map<uint64_t, std::string_view> by_host;
  for (int rank = 0; rank < membership.size; ++rank) {
    const uint64_t host = membership.addresses.empty() ? 0 : membership.addresses[rank].machine;
    const std::string_view starter = starters[rank].body;
    if (by_host.try_emplace(host, starter).first->second != starter) return true;
  }
  return false;
}

std::chrono::seconds time_for_duplicates(const Membership& membership,
                                         std::span<const OobMessage> starters) {
  // In a team that one script has started, another script's duplicate can do no harm.
  const bool is_of_one_script =
      std::ranges::count(starters, starters[0].body, &OobMessage::body) == membership.size;
  const pid_t setter = is_of_one_script ? setter_of(kScriptVariables) : 0;
  if (membership.size <= kMaxRanksThatLook && find_duplicate_process(kScriptVariables, setter) != 0)
    return kTimeToConnect;
  return has_two_starters_on_a_host(membership, starters) ? kTimeToStart : 0s;
}

}  // namespace

Task check_for_duplicate_ranks(Oob& oob, const Membership& membership) {
  static std::atomic<uint64_t> cleared = 0;  // the starters of an earlier team, which had none
  const OobMessage mine = OobMessage::of(membership.starter.value_or(0));
  std::vector<OobMessage> starters;
  co_await oob.gather(kStep, mine, starters);
  std::string all;
  for (const OobMessage& each : starters) all += each.body;

  const auto wait = cleared == key_of(all) ? 0s : time_for_duplicates(membership, starters);
  const auto start = Clock::now();
  const auto waited = [&] { return Clock::now() - start; };
  co_await behind_own_work([&] { return oob.has_duplicate() || waited() >= wait; },
                           [&] { return waited() / 100ms; });
  if (oob.has_duplicate()) throw claimed_twice(membership.rank);
  const OobMessage none;
  co_await oob.agree(kStep, none);
  cleared = key_of(all);
}

}  // namespace tutti
