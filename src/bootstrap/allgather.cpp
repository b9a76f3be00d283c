// How ranks meet through an allgather: the caller's, the launcher's or an id's. On one host that
// takes one round and opens no port. Across hosts, rank 0 offers its addresses, one rank of each
// other host tries them, and all take the network on which most have got through. Nothing secret is
// gathered, as others may be able to read a store.
#include <algorithm>

#include "bootstrap/interfaces.h"
#include "bootstrap/listener.h"
#include "bootstrap/membership.h"
#include "support/error.h"

namespace tutti {
namespace {

constexpr size_t kMaxOffered = 12;

struct Proposal {
  uint64_t key;
  uint64_t machine;
  uint64_t host;
};

struct AddressOffer {
  uint16_t has_interface = 0;
  PackedAddress addresses[kMaxOffered];  // of rank 0
};

// For each that was offered, as Dial::result. A rank that has tried none has 0 for all.
using ProbeResults = std::array<uint8_t, kMaxOffered>;

template <class T>
Task allgather(const Membership& membership, T mine, std::vector<T>& all) {
  const tutti_bootstrap_t& bootstrap = membership.bootstrap;
  const int size = membership.size;
  // Not owned until the allgather has ended: if the wait is given up, the caller may still write.
  // An id's thread never does.
  auto* const values = new T[size + 1]{};
  std::unique_ptr<T[]> owned(membership.bootstrap_awaits ? values : nullptr);
  values[size] = mine;
  tutti_status_t status = bootstrap.start(bootstrap.context, &values[size], values, sizeof(T));
  if (status >= 0 && bootstrap.test) {
    co_await until(kBootstrap, [&] {
      status = bootstrap.test(bootstrap.context);
      return status != TUTTI_IN_PROGRESS;
    });
  }
  if (!owned) owned.reset(values);
  if (status < 0)
    fail(TUTTI_ERROR_SYSTEM, "the bootstrap's allgather failed with status {}", int{status});
  all.assign(values, values + size);
}

// Gathers what `make` gives. If that throws, this rank says so by a T that `is_sound` refuses, and
// all ranks throw.
template <class T, class Make, class IsSound>
Task gather_or_fail(const Membership& membership, Make make, IsSound is_sound,
                    std::vector<T>& all) {
  T mine{};
  std::exception_ptr error;
  try {
    mine = make();
  } catch (const Error&) {
    error = std::current_exception();
  }
  co_await allgather(membership, mine, all);
  if (error) std::rethrow_exception(error);
  if (const auto failed = std::ranges::find_if_not(all, is_sound); failed != all.end()) {
    fail(TUTTI_ERROR_PEER, "rank {} cannot listen for the other hosts; its own error says why",
         failed - all.begin());
  }
}

// Ranks of one machine get here if they belong to different users.
std::vector<IpAddress> addresses_to_offer(const std::string& interface, bool is_one_machine) {
  std::vector<IpAddress> addresses =
      find_candidates(is_one_machine && interface.empty() ? "lo" : interface).addresses;
  if (addresses.empty()) {
    fail(TUTTI_ERROR_SETTING,
         "no network interface leads to other hosts; name one in TUTTI_INTERFACE");
  }
  addresses.resize(std::min(addresses.size(), kMaxOffered));
  return addresses;
}

// The first of those on which the fewest hosts have failed.
IpAddress pick_address(std::span<const IpAddress> offered, std::span<const ProbeResults> results) {
  const auto is_failure = [](int result) { return result != 0 && result != EINPROGRESS; };
  std::vector<int> failures(offered.size());
  for (size_t rank = 0; rank < results.size(); ++rank) {
    const std::vector<int> errors(results[rank].begin(), results[rank].begin() + offered.size());
    for (size_t i = 0; i < errors.size(); ++i) failures[i] += is_failure(errors[i]) ? 1 : 0;
    if (!std::ranges::all_of(errors, is_failure)) continue;
    fail(TUTTI_ERROR_SYSTEM,
         "rank {} cannot reach rank 0 at {}; check the firewall, or name an interface that the "
         "hosts share in TUTTI_INTERFACE",
         rank, describe_failures(offered, errors));
  }
  return offered[std::ranges::min_element(failures) - failures.begin()];
}

Task find_hub(const Membership& membership, const std::vector<Proposal>& places,
              const std::string& interface, double timeout, IpAddress& hub) {
  const uint64_t machine = places[membership.rank].machine;
  const bool is_one_machine =
      std::ranges::count(places, machine, &Proposal::machine) == membership.size;
  std::optional<Listener> on_offer;
  const auto make_offer = [&] {
    const std::vector<IpAddress> addresses = addresses_to_offer(interface, is_one_machine);
    AddressOffer offer{.has_interface = 1};
    if (membership.rank == 0) {
      std::ranges::transform(on_offer.emplace(addresses).endpoints(), offer.addresses,
                             [](const IpAddress& each) { return PackedAddress(each); });
    }
    return offer;
  };
  const auto is_sound = [](const AddressOffer& offer) { return offer.has_interface != 0; };
  std::vector<AddressOffer> offers;
  co_await gather_or_fail(membership, make_offer, is_sound, offers);
  const std::vector<IpAddress> offered = unpack(offers[0].addresses);

  ProbeResults mine{};
  const auto first_here = std::ranges::find(places, machine, &Proposal::machine) - places.begin();
  if (membership.rank == first_here && membership.rank != 0) {
    AddressProbe probe(offered, timeout, /*is_other_host=*/true);
    co_await until(kBootstrap, [&] { return probe.is_over(); });
    std::ranges::copy(probe.results(), mine.begin());
  }
  std::vector<ProbeResults> results;
  co_await allgather(membership, mine, results);
  hub = pick_address(offered, results);
}

}  // namespace

Task meet_through_bootstrap(Membership& membership, const std::string& interface, double timeout) {
  const std::shared_ptr<void> until_agreed = std::move(membership.bootstrap_context);
  PeerAddress own = own_place();
  const Proposal mine{random_word(), own.machine, own.host};
  std::vector<Proposal> proposals;
  co_await allgather(membership, mine, proposals);
  membership.key = proposals[0].key;
  if (std::ranges::count(proposals, own.host, &Proposal::host) == membership.size) co_return;

  IpAddress hub;
  co_await find_hub(membership, proposals, interface, timeout, hub);
  const auto listen = [&] {
    membership.listener = Listener::open(choose_address(interface, hub));
    own.endpoint = membership.listener->endpoints().front();
    own.key = public_key_of(membership.private_key.emplace(random_secret()));
    return own;
  };
  const auto listens = [](const PeerAddress& each) { return each.endpoint.port() != 0; };
  co_await gather_or_fail(membership, listen, listens, membership.addresses);
}

}  // namespace tutti
