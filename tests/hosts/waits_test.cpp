// Waits that are followed from host to host, and a job on several hosts that is stopped.
#include "tests/harness/waits.h"

#include "tests/harness/process.h"
#include "tests/harness/stragglers.h"
#include "tests/hosts/hosts.h"

namespace tutti::test {
namespace {

using WaitsAcrossHosts = HostsTest;

TEST_F(WaitsAcrossHosts, AChainOfMessagesNamesTheRankAtItsHead) {
  on_hosts({0, 1, 0, 1, 2, 2}, [](Rank& rank) {
    const TeamPtr team = Rank::join(tutti_team_defaults());
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    expect_chain_blames_its_head(rank, team, run_blocking);
  });
}

// It is alone on its host, so the complaints that lead to its warning cross the network.
TEST_F(WaitsAcrossHosts, ASlowRankIsNamedAndWarnedOf) {
  const MemoryFile errors;
  on_hosts({0, 0, 1, 2}, [&](Rank& rank) {
    dup2(errors.fd(), STDERR_FILENO);
    const TeamPtr team = Rank::join(tutti_team_defaults());
    for (int call = 0; call < 90; ++call) {
      if (rank.rank == 2) sleep_ms(70);
      ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    }
    expect_named(rank, team, 2, 45);
  });
  EXPECT_THAT(errors.text(),
              testing::MatchesRegex("[^\n]*rank 2 of team [^\n]* is slow: [^\n]*\n"));
}

TEST_F(WaitsAcrossHosts, AJobThatIsStoppedGoesOn) {
  as_job([] {
    on_hosts({0, 1, 1}, [](Rank& rank) {
      const TeamPtr team = Rank::join(tutti_team_defaults());
      ASSERT_OK(tutti_barrier(team.get(), kNoStream));
      expect_stop_is_not_counted(rank, team, tutti_call_of(TUTTI_BARRIER), run_blocking);
    });
  });
}

// One of the children spans hosts. A bad option ends a rank's split before its child forms.
TEST_F(WaitsAcrossHosts, AChildThatFormsNamesAMemberThatDies) {
  for (const std::vector<int>& host_of : {std::vector{0, 1, 1, 1}, std::vector{0, 1, 0, 1}}) {
    const auto body = [](Rank& rank) {
      const TeamPtr parent = Rank::join(tutti_team_defaults());
      tutti_team_options_t options = tutti_team_defaults();
      options.timeout = 10;
      options.max_sms = rank.rank == 3 ? -1 : 0;
      tutti_team_t* child = nullptr;
      const tutti_status_t status =
          tutti_team_split(parent.get(), rank.rank == 0 ? -1 : 0, 0, &options, &child);
      if (rank.rank == 0) return;
      if (rank.rank == 3) {
        sleep_ms(200);
        raise(SIGKILL);
      }
      EXPECT_ERROR(status, TUTTI_ERROR_PEER, "its parent's rank 3 .* has died");
    };
    on_hosts(host_of, body, 3);
  }
}

}  // namespace
}  // namespace tutti::test
