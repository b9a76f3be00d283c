#include "tests/hosts/hosts.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "support/error.h"
#include "support/text.h"
#include "tests/harness/process.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

constexpr size_t kMaxPartBytes = 1024;

// The namespace of the bridges, for the processes below the one that made it.
std::string switch_path;

void run_ip(std::vector<std::string> command, const std::string& lines) {
  command.insert(command.end(), {"ip", "-batch", "-"});
  const Outcome outcome = Process(command, {}, lines).wait();
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
}

void configure_switch(const std::string& lines) {
  run_ip({"nsenter", "--net=" + switch_path}, lines);
}

Descriptor new_network() {
  if (unshare(CLONE_NEWNET) != 0) fail_with_errno("make a network namespace");
  configure("link set lo up\n");
  return Descriptor(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
}

void become_root() {
  const uid_t user = geteuid();
  if (user == 0) return;
  if (unshare(CLONE_NEWUSER) != 0) fail_with_errno("make a user namespace");
  std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
}

std::string path_of(const Descriptor& space) {
  return fmt::format("/proc/{}/fd/{}", getpid(), space.number());
}

void move_to(const Descriptor& space) {
  if (setns(space.number(), CLONE_NEWNET) != 0) fail_with_errno("enter a network namespace");
}

}  // namespace

Hosts::Hosts(int count) {
  become_root();
  switch_ = new_network();
  switch_path = path_of(switch_);
  configure(
      "link add name hub type bridge\naddress add 10.7.0.254/24 dev hub\nlink set hub up\n"
      "link add name side up type bridge\n");
  for (int host = 0; host < count; ++host) {
    spaces_.push_back(new_network());
    configure(
        fmt::format("link add name eth0 type veth peer name port{} netns {}\n"
                    "address add {}/24 dev eth0\nlink set eth0 up\n",
                    host, switch_path, address(host)));
    move_to(switch_);
    configure(fmt::format("link set port{} master hub up\n", host));
  }
}

// A connection that has yet to say goodbye would keep its namespace for as long as an outage may
// last.
Hosts::~Hosts() {
  for (const Descriptor& space : spaces_)
    run({"nsenter", "--net=" + path_of(space), "ss", "--kill", "--tcp"});
}

std::string Hosts::path(int host) const { return path_of(spaces_.at(host)); }

// /sys has to be mounted anew to show the namespace's interfaces, which UCX looks for there.
void Hosts::enter(int host) const {
  move_to(spaces_.at(host));
  if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("sysfs", "/sys", "sysfs", 0, nullptr) != 0) {
    fail_with_errno("mount /sys");
  }
}

void Hosts::enter_as(int rank, const std::vector<int>& host_of) const {
  enter(host_of[rank]);
  const std::pair<const char*, std::string> variables[] = {
      {"RANK", std::to_string(rank)},
      {"WORLD_SIZE", std::to_string(host_of.size())},
      {"LOCAL_WORLD_SIZE", std::to_string(std::ranges::count(host_of, host_of[rank]))},
      {"MASTER_ADDR", address(0)},
      {"MASTER_PORT", "29500"},
      {"TUTTI_TIMEOUT", "30"},
      {"UCX_TLS", "tcp"}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
  unsetenv("UCX_NET_DEVICES");
  if (const char* const list = std::getenv("NCCL_SOCKET_IFNAME");
      list && std::strcmp(list, "lo") == 0)
    unsetenv("NCCL_SOCKET_IFNAME");
}

void HostsTest::SetUp() {
  if (!TUTTI_BUILT_WITH_UCX) GTEST_SKIP() << "this build lacks UCX";
  const std::string steps =
      "ip link add name hub type bridge && ip link add name x0 type veth peer name x1 && mount -t "
      "sysfs sysfs /sys";
  const Outcome probe = run({"unshare", "-rnm", "sh", "-c", steps});
  if (probe.status != 0)
    GTEST_SKIP() << "cannot make network namespaces with iproute2: " << probe.err;
}

void with_hosts(int count, const std::function<void(const Hosts&)>& body) {
  on_processes(1, [&](Rank& /*only*/) { body(Hosts(count)); });
}

void on_hosts(const std::vector<int>& host_of, const Body& body, int killed) {
  with_hosts(std::ranges::max(host_of) + 1, [&](const Hosts& hosts) {
    const auto on_its_host = [&](Rank& rank) {
      hosts.enter_as(rank.rank, host_of);
      body(rank);
    };
    on_processes(static_cast<int>(host_of.size()), on_its_host, killed);
  });
}

void configure(const std::string& commands) { run_ip({}, commands); }

// The kernel marks a link as running a moment after it has come up.
void add_network(int host, const std::string& name) {
  configure(
      fmt::format("link add name {0} type veth peer name side{1} netns {2}\n"
                  "address add 10.9.0.{3}/24 dev {0}\nlink set {0} up\n",
                  name, host, switch_path, host + 1));
  configure_switch(fmt::format("link set side{} master side up\n", host));
  configure(fmt::format("link show {}\n", name));
}

void set_link(int host, Link link) {
  configure_switch(fmt::format("link set port{} {}\n", host,
                               link == Link::works           ? "master hub up"
                               : link == Link::drops_packets ? "nomaster"
                                                             : "down"));
}

std::set<std::string> listening_addresses() {
  std::set<std::string> addresses;
  const std::string table = run({"ss", "-Hltn"}).out;
  for (const std::string_view line : split(table, "\n")) {
    const std::string_view endpoint = split(line, " ").at(3);
    addresses.emplace(endpoint.substr(0, endpoint.rfind(':')));
  }
  return addresses;
}

TeamPtr world() { return Rank::join(tutti_team_defaults()); }

void expect_sum(const TeamPtr& team, const char* transport) {
  const TestCase problem({TUTTI_ALLREDUCE, 1000, TUTTI_INT32}, tutti_team_rank(team.get()),
                         tutti_team_size(team.get()));
  ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
  EXPECT_TRUE(problem.solved());
  EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith(transport));
}

tutti_status_t try_to_form(tutti_team_options_t options) {
  tutti_team_t* team = nullptr;
  const tutti_status_t status = tutti_team_create(&options, &team);
  if (status == TUTTI_OK) tutti_team_destroy(team);
  return status;
}

tutti_status_t try_to_form(double timeout) {
  tutti_team_options_t options = tutti_team_defaults();
  options.timeout = timeout;
  return try_to_form(options);
}

SharedAllgather::SharedAllgather()
    : parts_(map_segment(create_segment(32 * kMaxPartBytes), 32 * kMaxPartBytes)) {}

const std::byte* SharedAllgather::part_of(int rank) const {
  return parts_.get() + rank * kMaxPartBytes;
}

tutti_team_options_t SharedAllgather::options_for(Rank& rank) {
  rank_ = &rank;
  tutti_team_options_t options = tutti_team_defaults();
  options.rank = rank.rank;
  options.size = rank.size;
  options.bootstrap.context = this;
  options.bootstrap.start = [](void* context, const void* mine, void* all, size_t bytes) {
    const SharedAllgather& self = *static_cast<SharedAllgather*>(context);
    std::memcpy(self.parts_.get() + self.rank_->rank * kMaxPartBytes, mine, bytes);
    self.rank_->meet();
    for (int each = 0; each < self.rank_->size; ++each)
      std::memcpy(static_cast<std::byte*>(all) + each * bytes, self.part_of(each), bytes);
    self.rank_->meet();
    return TUTTI_OK;
  };
  return options;
}

}  // namespace tutti::test
