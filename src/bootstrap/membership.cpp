#include "bootstrap/membership.h"

#include <algorithm>
#include <fstream>

#include "support/error.h"

namespace tutti {
namespace {

constexpr std::string_view kIdMagic = "tutti-id-1";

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

}  // namespace

uint64_t key_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
  return hash;
}

uint64_t host_key() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return key_of(boot + link_target("/proc/self/ns/net"));
}

tutti_id_t make_id() {
  tutti_id_t id{};
  fmt::format_to(&id.bytes[0], "{} {:016x}", kIdMagic, random_word());
  return id;
}

uint64_t key_of(const tutti_id_t& id) {
  const std::string_view text(reinterpret_cast<const char*>(id.bytes), sizeof id.bytes);
  if (!text.starts_with(kIdMagic)) refuse("options.id was not made by tutti_id_create");
  return key_of(text);
}

// A team on one host opens no port, so addresses take a second round.
Task agree_on_key(Membership& membership, const std::string& interface) {
  struct Proposal {
    uint64_t key;
    uint64_t host;
  };
  const std::shared_ptr<void> until_agreed = std::move(membership.bootstrap_context);
  const Proposal mine{random_word(), host_key()};
  std::vector<Proposal> proposals;
  co_await allgather(membership, mine, proposals);
  membership.key = proposals[0].key;
  if (std::ranges::count(proposals, mine.host, &Proposal::host) == membership.size) co_return;

  PeerAddress own{mine.host};
  std::exception_ptr error;
  try {
    const IpAddress address = address_of_interface(interface);
    membership.listener = Listener::open(address);
    own.endpoint = address.with_port(membership.listener->port());
  } catch (const Error&) {
    error = std::current_exception();
  }
  co_await allgather(membership, own, membership.addresses);
  if (error) std::rethrow_exception(error);
  for (int rank = 0; rank < membership.size; ++rank) {
    if (membership.addresses[rank].endpoint.port() != 0) continue;
    fail(TUTTI_ERROR_PEER, "rank {} cannot listen for the other hosts; its own error says why",
         rank);
  }
}

// Ranks on rank 0's host cannot know by which of its addresses the others know it, so all listen on
// every address. A named interface limits that, but for rank 0, whose name may lead to another.
PeerAddress prepare_for_master(Membership& membership, const std::string& interface) {
  const IpAddress master = resolve(membership.master->host, membership.master->port);
  const IpAddress own =
      interface.empty() ? address_towards(master) : address_of_interface(interface);
  const IpAddress at = membership.rank == 0 ? master : own;
  const bool anywhere = interface.empty() || (membership.rank == 0 && interface != "lo");
  membership.listener = Listener::open(anywhere ? at.on_any_address() : at);
  membership.addresses = {{0, master}};
  return {host_key(), own.with_port(membership.listener->port()),
          interface.empty() || membership.rank == 0};
}

void inherit_addresses(const Membership& parent, std::span<const int32_t> members,
                       Membership& child) {
  child.nonce = parent.nonce;
  const auto is_remote = [&](int32_t member) {
    return parent.addresses[member].host != parent.addresses[parent.rank].host;
  };
  if (parent.addresses.empty() || std::ranges::none_of(members, is_remote)) return;
  child.listener = parent.listener;
  for (const int32_t member : members) child.addresses.push_back(parent.addresses[member]);
}

}  // namespace tutti
