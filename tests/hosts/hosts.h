// Network namespaces as hosts, joined by a bridge. They end with the test's processes.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "support/os.h"
#include "tests/harness/ranks.h"

namespace tutti::test {

// Host k has 10.7.0.(k + 1) on eth0. The process that makes them is left on the bridge.
class Hosts {
 public:
  explicit Hosts(int count);
  Hosts(Hosts&&) = delete;
  ~Hosts();

  static std::string address(int host) { return "10.7.0." + std::to_string(host + 1); }
  // For nsenter.
  std::string path(int host) const;
  void enter(int host) const;
  // The same, with torchrun's variables. Rank 0 is on host 0.
  void enter_as(int rank, const std::vector<int>& host_of) const;

 private:
  Descriptor switch_;
  std::vector<Descriptor> spaces_;
};

class HostsTest : public testing::Test {
 protected:
  void SetUp() override;
};

// Runs `body` in a process of its own.
void with_hosts(int count, const std::function<void(const Hosts&)>& body);

// Runs `body` for each rank on its host.
void on_hosts(const std::vector<int>& host_of, const Body& body, int killed = -1);

// The rest are for the processes within those two.

// Runs lines of `ip -batch` on this host.
void configure(const std::string& commands);

// Gives this host an interface on a second network, with 10.9.0.(host + 1).
void add_network(int host, const std::string& name = "eth1");

// What happens to a host's eth0. No connection is closed.
enum class Link { works, drops_packets, has_no_carrier };
void set_link(int host, Link link);

// The addresses, with no port, on which the processes of this host listen for TCP.
std::set<std::string> listening_addresses();

// As a user's program does; the team is the launcher's.
TeamPtr world();
void expect_sum(const TeamPtr& team, const char* transport = "");
// How tutti_team_create ends. The team is not kept.
tutti_status_t try_to_form(tutti_team_options_t options);
tutti_status_t try_to_form(double timeout = 0);

// An allgather that needs no network, and whose data anybody can read afterwards. Make it before
// the ranks are forked.
class SharedAllgather {
 public:
  SharedAllgather();
  tutti_team_options_t options_for(Rank& rank);
  // The rank's part of the latest allgather.
  const std::byte* part_of(int rank) const;

 private:
  Mapping parts_;
  Rank* rank_ = nullptr;
};

}  // namespace tutti::test
