// The parts of meeting across hosts, on loopback.
#include "bootstrap/oob.h"

#include "bootstrap/launcher.h"
#include "bootstrap/listener.h"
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

IpAddress loopback() { return *parse_address("127.0.0.1", 0); }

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
  const auto listener = Listener::open(loopback());
  Membership common{.size = kSize, .key = random_word(), .listener = listener};
  std::string expected;
  for (int rank = 0; rank < kSize; ++rank) {
    common.addresses.push_back({.host = rank / 2U, .endpoint = listener->endpoints()[0]});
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
  co_await recorder.share(oob, 1);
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

// The two ends of a connection over loopback.
struct Line {
  explicit Line(const Secret& callers, const Secret& answerers)
      : caller(listener.endpoints()[0], {.key = 5}, callers) {
    std::list<Listener::Incoming> taken;
    EXPECT_TRUE(eventually([&] { return caller.pump(), !(taken = listener.take(5, 0)).empty(); }));
    answerer.emplace(std::move(taken.front().socket), *taken.front().handshake, answerers);
  }

  static std::vector<std::string> hear_out(Connection& end, Connection& other) {
    std::vector<std::string> messages;
    EXPECT_TRUE(eventually([&] {
      other.pump();
      end.pump();
      while (auto message = end.receive()) messages.push_back(*message);
      return end.ended();
    }));
    return messages;
  }

  Listener listener{std::array{loopback()}};
  Connection caller;
  std::optional<Connection> answerer;
};

TEST(ControlAcrossHosts, AMessagePastTheLimitEndsItsConnection) {
  Line line({}, {});
  line.caller.send("fits");
  line.caller.send(std::string(Connection::kMaxBytes + 1, 'x'));
  EXPECT_THAT(Line::hear_out(*line.answerer, line.caller), testing::ElementsAre("fits"));
}

TEST(ControlAcrossHosts, NothingPassesEitherWayBetweenEndsWithDifferentSecrets) {
  Line line(random_secret(), random_secret());
  line.caller.send("from the caller");
  line.answerer->send("from the answerer");
  EXPECT_THAT(Line::hear_out(*line.answerer, line.caller), testing::IsEmpty());
  EXPECT_THAT(Line::hear_out(line.caller, *line.answerer), testing::IsEmpty());
  EXPECT_TRUE(line.answerer->was_rejected());
  EXPECT_TRUE(line.caller.was_rejected());
}

TEST(ControlAcrossHosts, AMessageThatIsNotSealedEndsItsConnection) {
  const Secret secret = random_secret();
  Line line(secret, secret);
  line.answerer->send("sealed");
  const std::string plain = OobMessage::of<uint32_t>(40).body + std::string(40, 'x');
  ASSERT_EQ(send(line.answerer->socket(), plain.data(), plain.size(), 0), std::ssize(plain));
  EXPECT_THAT(Line::hear_out(line.caller, *line.answerer), testing::ElementsAre("sealed"));
}

}  // namespace
}  // namespace tutti::test
