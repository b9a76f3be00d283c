// Who may join a team, and which ports a job opens.
#include <fmt/core.h>

#include <cstring>
#include <fstream>

#include "bootstrap/connection.h"
#include "bootstrap/membership.h"
#include "tests/harness/limits.h"
#include "tests/harness/process.h"
#include "tests/hosts/hosts.h"

namespace tutti::test {
namespace {

using Trust = HostsTest;

// Ranks 1 and 2 both claim to be rank 1, and the one with the wrong secret comes first.
TEST_F(Trust, OnlyARankWithTheJobsSecretJoinsIt) {
  on_hosts({0, 1, 2}, [](Rank& rank) {
    setenv("WORLD_SIZE", "2", 1);
    setenv("RANK", rank.rank == 0 ? "0" : "1", 1);
    setenv("TUTTI_SECRET", rank.rank == 1 ? " open sesame\r" : "open sesame", 1);
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    if (rank.rank == 0) ASSERT_OK(tutti_team_create_async(nullptr, &made, &formed));
    TeamPtr team(made, tutti_team_destroy);
    tutti_request_free(formed);
    if (rank.rank == 2) {
      setenv("TUTTI_SECRET", "open barley", 1);
      EXPECT_ERROR(try_to_form(), TUTTI_ERROR_SETTING, "rank 0 at .* has another TUTTI_SECRET");
    }
    rank.meet();
    if (rank.rank == 1) team = world();
    if (rank.rank < 2) expect_sum(team);
  });
}

// The key is in the name of each rank's Unix socket.
TEST_F(Trust, TheKeyAndAllThatAStoreHoldsDoNotOpenARanksPort) {
  SharedAllgather allgather;
  on_hosts({0, 1}, [&](Rank& rank) {
    const TeamPtr team = Rank::join(allgather.options_for(rank));
    if (rank.rank == 1) {
      uint64_t key = 0;
      std::ifstream sockets("/proc/net/unix");
      for (std::string word; key == 0 && sockets >> word;) {
        if (word.starts_with("@tutti/")) key = std::stoull(word.substr(7), nullptr, 16);
      }
      PeerAddress first;
      std::memcpy(static_cast<void*>(&first), allgather.part_of(0), sizeof first);
      for (const Secret& secret : {Secret{}, agree_on_secret(random_secret(), first.key)}) {
        Connection stranger(first.endpoint, {.key = key, .from = 1}, derive_secret(secret, ""));
        EXPECT_TRUE(
            eventually([&] { return stranger.pump(), stranger.receive(), stranger.ended(); }));
        EXPECT_TRUE(stranger.was_rejected()) << stranger.last_error();
      }
    }
    expect_sum(team);
  });
}

TEST_F(Trust, AJobOnOneHostHoldsNoPort) {
  SharedAllgather allgather;
  on_hosts({0, 0}, [&](Rank& rank) {
    const TeamPtr known[] = {world(), Rank::join(allgather.options_for(rank))};
    unsetenv("LOCAL_WORLD_SIZE");
    const TeamPtr found_out = world();
    for (const TeamPtr& team : known) expect_sum(team);
    expect_sum(found_out);
    EXPECT_THAT(listening_addresses(), testing::IsEmpty());
    rank.meet();

    setenv("TUTTI_TLS", "ucx", 1);
    expect_sum(Rank::join(allgather.options_for(rank)), "ucx/");
    EXPECT_THAT(listening_addresses(), testing::ElementsAre("127.0.0.1"));
  });
}

TEST_F(Trust, UcxServesATeamAcrossHostsAfterOneWithinAHost) {
  on_hosts({0, 0, 1, 1}, [&](Rank& rank) {
    setenv("TUTTI_TLS", "ucx", 1);
    const TeamPtr team = world();
    tutti_team_t* within = nullptr;
    ASSERT_OK(tutti_team_split(team.get(), rank.rank / 2, 0, nullptr, &within));
    expect_sum({within, tutti_team_destroy}, "ucx/");
    expect_sum(team, "ucx/");
  });
}

TEST_F(Trust, RanksOfTwoUsersOnOneNetworkFormATeamOrAreToldWhyNot) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become other users";
  if (kSanitized) GTEST_SKIP() << "a sanitizer needs /proc/self, which a change of user closes";
  SharedAllgather allgather;
  on_hosts({0, 0, 0}, [&, test = getpid()](Rank& rank) {
    if (rank.rank == 1) become_user(test);
    rank.meet();
    EXPECT_ERROR(try_to_form(), TUTTI_ERROR_SETTING, "rank . runs as .*user.*, and rank . as user");
    rank.meet();
    expect_sum(Rank::join(allgather.options_for(rank)));
    setenv("LOCAL_WORLD_SIZE", "1", 1);
    setenv("TORCHELASTIC_RUN_ID", "one job", 1);
    expect_sum(world());
  });
}

}  // namespace
}  // namespace tutti::test
