// Teams that span hosts: how they form, and how they fail.
#include "tests/hosts/hosts.h"

#include <fmt/core.h>

#include <fstream>

#include "bootstrap/listener.h"
#include "support/vocabulary.h"
#include "tests/harness/mail.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

using AcrossHosts = HostsTest;

TeamPtr split_by(const TeamPtr& team, int color) {
  tutti_team_t* part = nullptr;
  EXPECT_OK(tutti_team_split(team.get(), color, 0, nullptr, &part));
  return {part, tutti_team_destroy};
}

TEST_F(AcrossHosts, EveryCollectiveAndMessageIsRightOnEvenUnevenAndDealtHosts) {
  for (const std::vector<int>& host_of :
       {std::vector{0, 0, 1, 1}, {0, 0, 0, 1, 2, 2}, {0, 1, 2, 0, 1}}) {
    on_hosts(host_of, [](Rank& rank) {
      const TeamPtr team = world();
      std::mt19937 random(rank.size);
      for (size_t each = 0; each < 2 * kCollectiveCount; ++each) {
        const auto collective = static_cast<tutti_collective_t>(each / 2);
        const TestCase problem(
            random_spec(random, collective, rank.rank, rank.size, each % 2 == 0 ? 100 : 200'000),
            rank.rank, rank.size);
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        EXPECT_TRUE(problem.solved());
      }
      for (const tutti_collective_t collective :
           {TUTTI_ALLGATHER, TUTTI_ALLREDUCE, TUTTI_BARRIER, TUTTI_BCAST, TUTTI_REDUCE_SCATTER}) {
        const TestCase problem({collective, 40'001, TUTTI_INT64, TUTTI_SUM, 3}, rank.rank,
                               rank.size);
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        EXPECT_TRUE(problem.solved());
        EXPECT_STREQ(tutti_team_last_choice(team.get()), "hier/rails");
      }
      const Mail mail(random_letters(random, rank.size, 300'000, false), rank.rank);
      run_apart(team, mail.shuffled_calls());
      EXPECT_TRUE(mail.delivered());
    });
  }
}

TEST_F(AcrossHosts, AnIdFromAnyRankFormsOneTeamAndNamesWhatIsWrong) {
  on_hosts({0, 1, 1}, [](Rank& rank) {
    const TeamPtr courier = world();
    tutti_id_t id;
    tutti_team_t* team = nullptr;
    tutti_team_options_t options = tutti_team_defaults();
    options.id = &id;
    const auto form = [&](bool is_new, int own_rank, int size) {
      if (is_new && rank.rank == 2) EXPECT_OK(tutti_id_create_for_hosts(nullptr, &id));
      EXPECT_OK(tutti_bcast(courier.get(), &id, &id, sizeof id, TUTTI_UINT8, 2, kNoStream));
      options.rank = own_rank;
      options.size = size;
      return tutti_team_create(&options, &team);
    };
    ASSERT_OK(form(true, rank.rank, 3));
    expect_sum({team, tutti_team_destroy});
    EXPECT_LT(form(false, rank.rank, 3), 0);
    EXPECT_THAT(tutti_last_error(), testing::HasSubstr("an id serves one team"));
    EXPECT_ERROR(form(true, rank.rank / 2, 3), TUTTI_ERROR_MISMATCH, "rank 0 is claimed twice");
    EXPECT_ERROR(form(true, rank.rank, rank.rank == 1 ? 2 : 3), TUTTI_ERROR_MISMATCH,
                 "expects a team of");
    options.interface_name = "eth9";
    EXPECT_ERROR(form(true, rank.rank, 3), TUTTI_ERROR_SETTING, "eth9");
    EXPECT_ERROR(tutti_id_create_for_hosts("eth9", &id), TUTTI_ERROR_SETTING, "eth9");
    rank.meet();
  });
}

TEST_F(AcrossHosts, PairsAndSubTeamsOnOneHostUseSharedMemory) {
  on_hosts({0, 0, 1, 1}, [](Rank& rank) {
    TeamPtr team = world();
    for (const auto& [distance, transport] : {std::pair(1, "shm/"), {2, "ucx/"}}) {
      const int peer = rank.rank ^ distance;
      run_apart(team, Mail({{rank.rank, peer}, {peer, rank.rank}}, rank.rank).calls());
      EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith(transport));
    }
    const TeamPtr within = split_by(team, rank.rank / 2);
    const TeamPtr across = split_by(team, rank.rank % 2);
    const TeamPtr second = world();
    team.reset();
    expect_sum(within, "shm/");
    expect_sum(across, "ucx/");
    expect_sum(second, "hier/");
  });
}

TEST_F(AcrossHosts, AMixedMemoryTeamVotes) {
  on_hosts({0, 1, 1}, [](Rank& /*rank*/) {
    tutti_team_options_t options = tutti_team_defaults();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    expect_sum(Rank::join(options));
  });
}

// The root of the reduce waits for rank 1, long after rank 2 has made both calls and gone.
TEST_F(AcrossHosts, ARankThatHasRunAheadMayLeave) {
  on_hosts({0, 0, 1}, [](Rank& rank) {
    tutti_team_options_t options = tutti_team_defaults();
    options.flags = TUTTI_TEAM_MIXED_MEMORY | TUTTI_TEAM_RUN_AHEAD;
    TeamPtr team = Rank::join(options);
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    if (rank.rank == 1) rank.meet(), sleep_ms(600);
    const TestCase bcast({.collective = TUTTI_BCAST, .count = 60'000, .root = 2}, rank.rank,
                         rank.size);
    const TestCase reduce({TUTTI_REDUCE, 100}, rank.rank, rank.size);
    if (rank.rank == 0) rank.meet();
    for (const TestCase* each : {&bcast, &reduce}) {
      EXPECT_OK(tutti_call(team.get(), &each->call(), kNoStream));
      EXPECT_TRUE(each->solved());
    }
    EXPECT_OK(tutti_team_destroy(team.release()));
    if (rank.rank == 2) rank.meet();
  });
}

TEST_F(AcrossHosts, ASenderMayExitBeforeItsMessageIsTaken) {
  on_hosts({0, 1}, [](Rank& rank) {
    TeamPtr team = world();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{0, 1, 100'000}}, rank.rank);
    if (rank.rank == 1) sleep_ms(300);
    run_apart(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
    EXPECT_OK(tutti_team_destroy(team.release()));
  });
}

// Rank 0 goes on looking at the connection of rank 1, which has left.
TEST_F(AcrossHosts, AProbeFindsSendersThatItWasNotConnectedTo) {
  on_hosts({0, 1, 1}, [](Rank& rank) {
    TeamPtr team = world();
    const Mail mail({{1, 0, 100'000}, {2, 0, 5}}, rank.rank);
    if (rank.rank == 2) sleep_ms(300);
    if (rank.rank != 0) run_apart(team, mail.calls());
    for (int taken = 0; rank.rank == 0 && taken < 2;) {
      int32_t peer = -1;
      ASSERT_OK(tutti_probe(team.get(), 0, &peer));
      if (peer < 0) continue;
      ASSERT_OK(tutti_call(team.get(), &mail.calls()[peer - 1], kNoStream));
      ++taken;
    }
    EXPECT_TRUE(mail.delivered());
    EXPECT_OK(tutti_team_destroy(team.release()));
  });
}

TEST_F(AcrossHosts, TheCallersAllgatherIsEnough) {
  on_hosts({0, 1, 0}, [](Rank& rank) {
    const TeamPtr helper = world();
    tutti_team_options_t options = tutti_team_defaults();
    options.rank = rank.rank;
    options.size = rank.size;
    options.bootstrap.context = helper.get();
    options.bootstrap.start = [](void* team, const void* mine, void* all, size_t bytes) {
      return tutti_allgather(static_cast<tutti_team_t*>(team), mine, all, bytes, TUTTI_UINT8,
                             kNoStream);
    };
    expect_sum(Rank::join(options));

    if (rank.rank == 1) setenv("TUTTI_INTERFACE", "ib9", 1);
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(&options, &team),
                 rank.rank == 1 ? TUTTI_ERROR_SETTING : TUTTI_ERROR_PEER,
                 rank.rank == 1 ? "no interface \"ib9\"" : "rank 1 cannot listen");
  });
}

TEST_F(AcrossHosts, AMasterThatIsNotThereIsNamedWithTheReason) {
  on_hosts({0, 1}, [](Rank& rank) {
    if (rank.rank == 0) return;
    EXPECT_ERROR(try_to_form(0.1), TUTTI_ERROR_TIMEOUT,
                 "rank 0 at 10.7.0.1 port 29501, which cannot be reached .Connection refused");
    setenv("MASTER_ADDR", "10.8.0.1", 1);
    EXPECT_ERROR(try_to_form(), TUTTI_ERROR_SYSTEM, "cannot reach rank 0 at 10.8.0.1");
  });
}

TEST_F(AcrossHosts, APortInUseIsNamedAndAnotherWorks) {
  on_hosts({0, 1}, [](Rank& rank) {
    const Listener squatter(std::array{*parse_address(Hosts::address(rank.rank), 29501)});
    EXPECT_ERROR(try_to_form(0.1), rank.rank == 0 ? TUTTI_ERROR_SYSTEM : TUTTI_ERROR_TIMEOUT,
                 rank.rank == 0 ? "port 29501.* is in use.*TUTTI_PORT" : "rank 0 at");
    rank.meet();
    setenv("TUTTI_PORT", "31000", 1);
    EXPECT_OK(try_to_form());
  });
}

TEST_F(AcrossHosts, ARankThatNeverComesIsNamedOnAllThatDid) {
  on_hosts({0, 1, 2}, [](Rank& rank) {
    rank.meet();
    if (rank.rank < 2)
      EXPECT_ERROR(try_to_form(rank.rank == 0 ? 3 : 30), TUTTI_ERROR_TIMEOUT,
                   "waited 3 s for rank 2");
  });
}

TEST_F(AcrossHosts, RanksThatDisagreeOnTheSizeAreTold) {
  on_hosts({0, 1}, [](Rank& rank) {
    if (rank.rank == 1) setenv("WORLD_SIZE", "3", 1);
    EXPECT_ERROR(try_to_form(), TUTTI_ERROR_MISMATCH,
                 "rank 1 expects a team of 3 ranks, and rank 0 one of 2");
  });
}

// Ranks 2 to 4 are the intruders. The job itself has ranks 0 and 1.
TEST_F(AcrossHosts, NeitherStraysNorAnotherJobNorASecondClaimantDisturbATeam) {
  on_hosts({0, 1, 2, 2, 2}, [](Rank& rank) {
    setenv("WORLD_SIZE", "2", 1);
    setenv("LOCAL_WORLD_SIZE", "1", 1);
    setenv("RANK", rank.rank == 0 ? "0" : "1", 1);
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    if (rank.rank == 0) ASSERT_OK(tutti_team_create_async(nullptr, &made, &formed));
    TeamPtr team(made, tutti_team_destroy);
    tutti_request_free(formed);
    rank.meet();

    std::list<Connection> strays;
    if (rank.rank == 2) {
      const IpAddress master = *parse_address(Hosts::address(0), 29501);
      strays.emplace_back(master, Handshake{},
                          Secret{});  // it is never pumped, and so stays silent
      Connection& noisy = strays.emplace_back(master, Handshake{.magic = 0x2f20544547}, Secret{});
      EXPECT_TRUE(eventually([&] { return noisy.pump(), noisy.ended(); }));
      setenv("TORCHELASTIC_RUN_ID", "another", 1);
      EXPECT_ERROR(try_to_form(0.1), TUTTI_ERROR_TIMEOUT, "belongs to another job");
    }
    rank.meet();
    if (rank.rank == 1) team = world();
    rank.meet();

    std::atomic<bool> refused = false;
    const std::jthread listening([&] {
      while (rank.rank == 0 && !refused && tutti_team_status(team.get()) == TUTTI_OK) sleep_ms(1);
    });
    if (rank.rank == 3)
      EXPECT_ERROR(try_to_form(), TUTTI_ERROR_MISMATCH, "rank 1 is claimed twice");
    if (rank.rank == 4) {
      setenv("RANK", "5", 1);
      setenv("WORLD_SIZE", "6", 1);
      EXPECT_ERROR(try_to_form(), TUTTI_ERROR_MISMATCH,
                   "a team of 2 ranks has formed without rank 5");
    }
    rank.meet();
    refused = true;
    if (rank.rank < 2) expect_sum(team, "ucx/");
  });
}

// Rank 1 starts its second program while rank 0 is still in its first.
TEST_F(AcrossHosts, AJobMayRunOneProgramAfterAnother) {
  on_hosts({0, 1}, [](Rank& rank) {
    setenv("TORCHELASTIC_RESTART_COUNT", std::to_string(rank.rank).c_str(), 1);
    setenv("MASTER_PORT", "41000", 1);
    for (int program = 0; program < 2; ++program) {
      on_processes(1, [&](Rank& /*only*/) {
        const TeamPtr team = world();
        for (int i = 0; rank.rank == 0 && program == 0 && i < 30; ++i) {
          EXPECT_OK(tutti_team_status(team.get()));
          sleep_ms(10);
        }
      });
    }
  });
}

TEST_F(AcrossHosts, TheSurvivorsOfARankThatExitsNameItAndGoOnWithoutIt) {
  on_hosts({0, 1, 2}, [](Rank& rank) {
    const TeamPtr team = world();
    expect_sum(team, "ucx/");
    EXPECT_OK(tutti_barrier(team.get(), kNoStream));
    rank.meet();
    if (rank.rank == 0) _exit(HasFailure() ? 1 : 0);
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "rank 0");
    const int32_t survivors[] = {1, 2};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = team.get();
    options.members = survivors;
    options.size = 2;
    expect_sum(Rank::join(options), "ucx/");
  });
}

TEST_F(AcrossHosts, AnAbortReachesEveryHost) {
  on_hosts({0, 1, 1}, [](Rank& rank) {
    const TeamPtr team = world();
    rank.meet();
    if (rank.rank == 2) EXPECT_OK(tutti_team_abort(team.get()));
    EXPECT_TRUE(eventually([&] { return tutti_team_status(team.get()) != TUTTI_OK; }));
    EXPECT_THAT(tutti_last_error(), testing::HasSubstr("the team was aborted"));
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
