// Short blocking calls, which run with no task while they can, under short headers.
#include "tests/ucx/ucx.h"
#include "tl/ucx/packet.h"

namespace tutti::test {
namespace {

class UcxShortCalls : public UcxTest {
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
};

// One peer's message has come by the time that a call gives up polling, and the other's has not.
TEST_F(UcxShortCalls, GoOnWhereTheyWereWhenAPeerIsLate) {
  on_processes(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    int late = 0;
    for (const tutti_collective_t collective :
         {TUTTI_BARRIER, TUTTI_ALLGATHER, TUTTI_ALLREDUCE, TUTTI_ALLTOALL, TUTTI_REDUCE_SCATTER}) {
      for (const bool in_place : {false, true}) {
        sleep_ms((rank.rank + late++) % rank.size * 10);
        solve_once(team, rank, {.collective = collective, .count = 100, .in_place = in_place});
      }
    }
  });
}

TEST_F(UcxShortCalls, LeaveTheirBuffersAloneOnceTheyHaveFailed) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TeamPtr other = rank.team();
    solve_once(team, rank, {TUTTI_BARRIER});
    TestCase problem({TUTTI_ALLGATHER, 100}, rank.rank, rank.size);
    tutti_call_t call = problem.call();
    call.timeout = 0.05;
    if (rank.rank == 0) {
      EXPECT_EQ(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT);
      problem.refill();
    }
    rank.meet();
    if (rank.rank == 1) tutti_call(team.get(), &call, kNoStream);
    solve_once(other, rank, {TUTTI_BARRIER});
    if (rank.rank == 0) EXPECT_TRUE(problem.untouched());
  });
}

TEST(UcxShortHeader, StandsOnlyForWhatItGivesBackWhole) {
  using ucx::ShortHeader;
  const ucx::PacketHeader plain{
      .kind = ucx::PacketHeader::Kind::frame,
      .last = 1,
      .from = TUTTI_MOST_RANKS - 1,
      .to_id = 0xfedcba9876543210,
      .number = 0x30002,
      .call = 0x89abcdef,
      .header = {{.count = 9, .collective = TUTTI_SEND, .type = TUTTI_FLOAT64, .op = TUTTI_BXOR},
                 72}};
  ASSERT_TRUE(ShortHeader::can_stand_for(plain, 72));
  // Frames may come before their turn, or after later ones.
  for (const uint32_t frames : {0x2f000U, 0x30002U, 0x31000U}) {
    EXPECT_TRUE(std::ranges::equal(ucx::bytes_of(ShortHeader::of(plain).in_full(frames, 72)),
                                   ucx::bytes_of(plain)));
  }
  EXPECT_FALSE(ShortHeader::can_stand_for(plain, 64));
  for (const Signature& call : {Signature{.count = 0x10009},
                                {.root = 1},
                                {.whole_op = 1},
                                {.fusion = Fusion::norm},
                                {.protocol = 2},
                                {.digest = 1}}) {
    ucx::PacketHeader other = plain;
    other.header.signature = call;
    EXPECT_FALSE(ShortHeader::can_stand_for(other, 72));
  }
}

}  // namespace
}  // namespace tutti::test
