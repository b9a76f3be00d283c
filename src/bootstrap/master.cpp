// How ranks meet at MASTER_ADDR. Each tells rank 0 where it listens, and the list goes down a tree,
// so that nobody sends it to all.
#include <netdb.h>

#include <algorithm>
#include <atomic>

#include "bootstrap/interfaces.h"
#include "bootstrap/network.h"
#include "bootstrap/oob.h"
#include "support/resources.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kContacts = "contacts";
// Tells a rank that knows rank 0 by a loopback address where the other hosts reach it.
constexpr std::string_view kHub = "hub";

struct Resolved {
  std::vector<IpAddress> addresses;  // IPv4 first
  std::string why_none;
};

Resolved resolve_master(const Master& master) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(master.host.c_str(), nullptr, &hints, &first);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(first, freeaddrinfo);
  Resolved resolved{{}, error != 0 ? gai_strerror(error) : "it is link-local"};
  for (const addrinfo* each = first; each; each = each->ai_next) {
    if (const auto address = address_in(each->ai_addr))
      resolved.addresses.push_back(address->with_port(master.port));
  }
  std::ranges::stable_sort(resolved.addresses, {}, &IpAddress::family);
  return resolved;
}

// A name server may take many seconds to answer, so it is asked on a thread.
class NameLookup {
 public:
  explicit NameLookup(const Master& master) {
    if (const auto address = parse_address(master.host, master.port)) {
      state_->resolved.addresses = {*address};
      state_->is_done = true;
      return;
    }
    start_thread([state = state_, master] {
      state->resolved = resolve_master(master);
      state->is_done = true;
    }).detach();
  }

  // Null until it has answered.
  const Resolved* result() const { return state_->is_done ? &state_->resolved : nullptr; }

 private:
  struct State {
    Resolved resolved;
    std::atomic<bool> is_done = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Only an address is sure to mean the same on the other hosts. A name may be a loopback address
// here, or have yet to exist, and a Kubernetes Service has an address of its own.
IpAddress meeting_address(const Master& master, const Resolved& resolved,
                          const std::string& named) {
  const Candidates allowed = find_candidates(named);
  const bool is_sure = !allowed.variable.empty() || parse_address(master.host, master.port);
  for (const IpAddress& each : resolved.addresses) {
    const bool is_meant = each.is_loopback() ? named == interface_of(each) : is_sure;
    if (is_meant && !interface_of(each).empty()) return each;
  }
  const std::vector<IpAddress>& like =
      resolved.addresses.empty() ? allowed.addresses : resolved.addresses;
  IpAddress any;
  any.v6.sin6_family = like.empty() ? AF_INET : like.front().family();
  return any.with_port(master.port);
}

}  // namespace

// Rank 0 may have yet to get its name or to listen, the name may still lead to an earlier pod, and
// the port may still be another program's. So this tries again until the list comes.
class Oob::MasterCall {
 public:
  MasterCall(Oob& oob, Membership& membership, const std::string& interface)
      : oob_(oob), membership_(membership), interface_(interface), lookup_(*membership.master) {
    describe(fmt::format("\"{:.100}\", whose name is being looked up", membership.master->host));
  }

  bool has_list(OobMessage& list) {
    if (oob_.try_take((oob_.rank_ - 1) / kRadix, kContacts, list)) return true;
    if (OobMessage hub; oob_.try_take(0, kHub, hub)) {
      listen_towards(hub.as<IpAddress>());
      oob_.send_by_network(0, contact());
    } else if (!is_on_the_line() && Clock::now() > called_at_ + 50ms) {
      call_again();
    }
    return false;
  }

 private:
  void describe(const std::string& where) { oob_.set_master_text("rank 0 at " + where); }
  std::string contact() const { return oob_.pack(kContacts, OobMessage::of(own_)); }

  bool is_on_the_line() {
    if (membership_.addresses.empty()) return false;
    bool is_live = false;
    std::string where = membership_.addresses[0].endpoint.text();
    oob_.with_network([&](Network& network) {
      const Connection& line = network.connection_to(0);
      if (line.was_rejected()) {
        fail(TUTTI_ERROR_SETTING, "rank 0 at {} has another TUTTI_SECRET; give all ranks the same",
             where);
      }
      is_live = !line.ended() && (line.has_opened() || Clock::now() < called_at_ + 4s);
      if (line.has_opened() && !line.ended()) {
        where += ", which is waiting for another rank or belongs to another job";
      } else if (!is_live || calls_ == 1) {
        where += fmt::format(", which cannot be reached ({})", line.last_error());
      } else {
        where.clear();  // the last call's error stands
      }
    });
    if (!where.empty()) describe(where);
    return is_live;
  }

  void call_again() {
    const Resolved* const resolved = lookup_.result();
    if (!resolved) return;
    called_at_ = Clock::now();
    const std::string& name = membership_.master->host;
    if (resolved->addresses.empty()) {
      describe(fmt::format("\"{:.100}\", a name that cannot be found ({}), from MASTER_ADDR", name,
                           resolved->why_none));
    } else {
      try {
        call(resolved->addresses[calls_++ % resolved->addresses.size()]);
      } catch (const Error& error) {
        // Another of a name's addresses may have a route.
        if (error.status() != TUTTI_ERROR_SYSTEM || resolved->addresses.size() == 1) throw;
      }
    }
    if (called_at_ > looked_up_at_ + 500ms) {
      lookup_ = NameLookup(*membership_.master);
      looked_up_at_ = called_at_;
    }
  }

  void call(const IpAddress& master) {
    const bool knows_own_address = !master.is_loopback() || !interface_.empty();
    if (knows_own_address) listen_towards(master);
    membership_.addresses = {{.endpoint = master}};
    const std::string packet = contact();
    oob_.with_network([&](Network& network) {
      network.update(membership_);
      network.disconnect(0);
      network.send(0, packet);
    });
  }

  void listen_towards(const IpAddress& hub) {
    const IpAddress address = choose_address(interface_, hub);
    if (address == own_.endpoint.with_port(0)) return;
    membership_.listener = Listener::open(address);
    own_.endpoint = membership_.listener->endpoints().front();
    oob_.with_network([&](Network& network) { network.update(membership_); });
  }

  Oob& oob_;
  Membership& membership_;
  const std::string& interface_;
  PeerAddress own_ = own_place();
  NameLookup lookup_;
  Clock::time_point looked_up_at_ = Clock::now();
  Clock::time_point called_at_;
  size_t calls_ = 0;
};

Task Oob::collect_addresses(Membership& membership, const std::string& interface,
                            std::vector<PeerAddress>& all) {
  set_master_text("the address of MASTER_ADDR");
  const NameLookup lookup(*membership.master);
  co_await until(kMaster, [&] { return lookup.result() != nullptr; });
  const std::shared_ptr<Listener> meeting_point =
      Listener::open(meeting_address(*membership.master, *lookup.result(), interface));
  with_network([&](Network& network) { network.set_meeting_point(meeting_point); });

  all.assign(size_, own_place());
  OobMessage heard;
  std::vector<IpAddress> reached_at;  // first by another machine
  for (int rank = 1; rank < size_; ++rank) {
    co_await accept(rank, kContacts, heard);
    all[rank] = heard.as<PeerAddress>();
    with_network([&](Network& network) {
      const IpAddress at = network.connection_to(rank).local_address();
      if (std::ranges::count(reached_at, at) == 0) reached_at.push_back(at);
      if (all[rank].machine != all[0].machine)
        std::swap(reached_at.front(), *std::ranges::find(reached_at, at));
    });
  }
  meeting_point->narrow_to(reached_at);

  const IpAddress hub = reached_at.front();
  const IpAddress own = choose_address(interface, hub);
  all[0].endpoint = own.with_port(hub.port());
  if (std::ranges::count(meeting_point->endpoints(), all[0].endpoint) > 0) {
    membership.listener = meeting_point;
  } else {
    membership.listener = Listener::open(own);
    all[0].endpoint = membership.listener->endpoints().front();
  }

  for (int rank = 1; rank < size_; ++rank) {
    if (all[rank].endpoint.port() == 0) send_by_network(rank, pack(kHub, OobMessage::of(hub)));
  }
  for (int rank = 1; rank < size_; ++rank) {
    if (all[rank].endpoint.port() != 0) continue;
    co_await accept(rank, kContacts, heard);
    all[rank] = heard.as<PeerAddress>();
  }
}

Task Oob::meet_at_master(Membership& membership, const std::string& interface) {
  std::vector<PeerAddress> all(size_);
  OobMessage list;
  if (rank_ == 0) {
    co_await collect_addresses(membership, interface, all);
    list.body.assign(reinterpret_cast<const char*>(all.data()), size_ * sizeof(PeerAddress));
  } else {
    MasterCall call(*this, membership, interface);
    co_await until(kMaster, [&] { return call.has_list(list); });
    list.body.copy(reinterpret_cast<char*>(all.data()), size_ * sizeof(PeerAddress));
  }
  membership.nonce = key_of(list.body);
  membership.addresses = std::move(all);
  set_addresses(membership);

  const int first = rank_ * kRadix + 1;
  const int end = std::min(first + kRadix, size_);
  for (int child = first; child < end; ++child) send_by_network(child, pack(kContacts, list));
  for (int child = first; child < end; ++child)
    co_await until(child, [&] { return has_flushed(child); });
}

}  // namespace tutti
