// The parts of meeting across hosts, on loopback.
#include "bootstrap/oob.h"

#include "bootstrap/launcher.h"
#include "core/fault/hang_report.h"
#include "tests/harness/process.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

TEST(Slurm, TheFirstHostIsReadFromAnyFormOfList) {
  const std::pair<const char*, const char*> cases[] = {{"gpu7", "gpu7"},
                                                       {"a,b", "a"},
                                                       {"gpu[03-07,11],c", "gpu03"},
                                                       {"gpu[9,11]", "gpu9"},
                                                       {"r[1-2]n[05-06]-ib,x", "r1n05-ib"},
                                                       {"gpu[4", "gpu4"},
                                                       {"", ""}};
  for (const auto& [list, first] : cases) EXPECT_EQ(first_slurm_host(list), first);
}

bool all_end(std::vector<Task>& tasks) {
  return eventually([&] {
    std::erase_if(tasks, [](Task& each) { return each.step() == Task::Step::done; });
    return tasks.empty();
  });
}

Task gather_twice(Oob& oob, Membership& membership, std::string& heard) {
  const std::string interface = "lo";
  co_await oob.open(membership, interface);
  std::vector<OobMessage> all;
  OobMessage mine{std::string(membership.rank * 700, 'x') + std::to_string(membership.rank)};
  co_await oob.gather("first", mine, all);
  for (const OobMessage& each : all) heard += each.body.substr(each.body.rfind('x') + 1) + " ";
  mine = {.body = "no luck", .failed = membership.rank == 17};
  try {
    co_await oob.agree("second", mine);
  } catch (const SetUpFailed& failure) {
    heard += failure.what();
  }
}

// With so many, a gather takes two rounds.
TEST(ControlAcrossHosts, GathersInRankOrderAndSharesAFailure) {
  constexpr int kSize = 19;
  const auto listener = Listener::open(address_of_interface("lo"));
  Membership common{.size = kSize, .key = random_word(), .listener = listener};
  std::string expected;
  for (int rank = 0; rank < kSize; ++rank) {
    common.addresses.push_back({rank / 2U, address_of_interface("lo").with_port(listener->port())});
    expected += std::to_string(rank) + " ";
  }
  std::vector<Membership> memberships(kSize, common);
  std::vector<std::string> heard(kSize);
  std::deque<Oob> controls;
  std::vector<Task> tasks;
  for (int rank = 0; rank < kSize; ++rank) {
    memberships[rank].rank = rank;
    tasks.push_back(
        gather_twice(controls.emplace_back(rank, kSize), memberships[rank], heard[rank]));
  }
  ASSERT_TRUE(all_end(tasks));
  EXPECT_THAT(heard, testing::Each(expected + "rank 17: no luck"));
  EXPECT_EQ(controls[0].hosts(), 10);

  controls[18].close();
  EXPECT_TRUE(
      eventually([&] { return !controls[3].announced_failure() && controls[3].has_left(18); }));
  EXPECT_FALSE(controls[3].has_left(4));
}

Task form(Oob& oob, FlightRecorder& recorder, Membership& membership) {
  const std::string interface;
  co_await oob.open(membership, interface);
  co_await recorder.share(oob);
}

struct TwoRanks {
  TwoRanks() {
    std::vector<Task> tasks;
    for (const int rank : {0, 1})
      tasks.push_back(form(controls[rank], journals[rank], memberships[rank]));
    EXPECT_TRUE(all_end(tasks));
  }

  uint64_t key = random_word();
  Membership memberships[2] = {{.rank = 0, .size = 2, .key = key},
                               {.rank = 1, .size = 2, .key = key}};
  FlightRecorder journals[2] = {{0, 2}, {1, 2}};
  Oob controls[2] = {{0, 2}, {1, 2}};
};

// It waits for nobody, as a late rank does.
TEST(HangReport, ARankThatHasJustFailedIsNotTakenForTheLateOne) {
  TwoRanks two;
  StopLog stops;
  HangReport inquiry(0, 2, two.controls[0], two.journals[0], stops);
  EXPECT_EQ(inquiry.find_late(1, 1, false), 1);
  two.controls[1].announce({TUTTI_ERROR_TIMEOUT, "the cause"});
  EXPECT_THAT([&] { inquiry.find_late(1, 1, false); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the cause")));
}

TEST(Announcement, KeepsTheStatusThatEachRankWouldFindByItself) {
  const std::pair<tutti_status_t, tutti_status_t> cases[] = {
      {TUTTI_ERROR_SETTING, TUTTI_ERROR_SETTING},
      {TUTTI_ERROR_MISMATCH, TUTTI_ERROR_MISMATCH},
      {TUTTI_ERROR_TIMEOUT, TUTTI_ERROR_TIMEOUT},
      {TUTTI_ERROR_SYSTEM, TUTTI_ERROR_PEER}};
  for (const auto& [announced, heard] : cases) {
    TwoRanks two;
    two.controls[1].announce({announced, "the cause"});
    EXPECT_THAT(two.controls[0].announced_failure(),
                testing::Optional(testing::Property(&Error::status, heard)));
  }
}

TEST(ControlAcrossHosts, AMessagePastTheLimitEndsItsConnection) {
  Listener listener(address_of_interface("lo"));
  Connection caller(address_of_interface("lo").with_port(listener.port()), {.key = 5});
  caller.send("fits");
  caller.send(std::string(Connection::kMaxBytes + 1, 'x'));
  std::list<Listener::Incoming> taken;
  ASSERT_TRUE(eventually([&] { return caller.pump(), !(taken = listener.take(5, 0)).empty(); }));
  Connection answered(std::move(taken.front().socket));
  std::vector<std::string> messages;
  EXPECT_TRUE(eventually([&] {
    answered.pump();
    while (auto message = answered.receive()) messages.push_back(*message);
    return answered.ended();
  }));
  EXPECT_THAT(messages, testing::ElementsAre("fits"));
}

}  // namespace
}  // namespace tutti::test
