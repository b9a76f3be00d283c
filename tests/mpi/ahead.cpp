// Programs that MPI forbids and Open MPI runs: a root that does not wait, and a receive that is
// longer than its send. On three ranks, and in each state of a communicator's team.
#include "tests/harness/environment.h"
#include "tests/mpi/case.h"

namespace tutti::test {
namespace {

class Ahead : public MpiCase {
 protected:
  enum Kind { bcast, scatter, scatterv, gather, gatherv, reduce, kinds };

  // With root 0. All send `sent` ints of `value`, and have room for `room` from each.
  int call(int kind, bool blocks, Memory& memory, int value, int sent, int room) {
    const Ints in(memory, std::vector(size * sent, value));
    const Ints out(memory, std::vector(size * room, -1));
    const std::vector sends(size, sent);
    const std::vector rooms(size, room);
    const std::vector starts = ints(size, [&](int i) { return i * (kind < gather ? sent : room); });
    MPI_Datatype type = MPI_INT;
    const auto run = [&](auto... all) { return in_form(blocks, all..., 0, comm); };
    const int error =
        kind == bcast ? run(MPI_Bcast, MPI_Ibcast, (rank == 0 ? in : out).data(),
                            rank == 0 ? sent : room, type)
        : kind == scatter
            ? run(MPI_Scatter, MPI_Iscatter, in.data(), sent, type, out.data(), room, type)
        : kind == scatterv ? run(MPI_Scatterv, MPI_Iscatterv, in.data(), sends.data(),
                                 starts.data(), type, out.data(), room, type)
        : kind == gather
            ? run(MPI_Gather, MPI_Igather, in.data(), sent, type, out.data(), room, type)
        : kind == gatherv
            ? run(MPI_Gatherv, MPI_Igatherv, in.data(), sent, type, out.data(), rooms.data(),
                  starts.data(), type)
            : run(MPI_Reduce, MPI_Ireduce, in.data(), out.data(), sent, type, MPI_MAX);
    const int blocks_here = kind == bcast   ? (rank == 0 ? 0 : 1)
                            : kind < gather ? 1
                            : rank != 0     ? 0
                                            : (kind == reduce ? 1 : size);
    const std::vector expected = ints(
        size * room, [&](int i) { return i / room < blocks_here && i % room < sent ? value : -1; });
    if (error == MPI_SUCCESS) EXPECT_TRUE(out.values() == expected) << kind << ", " << sent;
    return error;
  }

  // The rank with whom the data ends comes only when one with whom it begins has gone on.
  void call_ahead(int kind, bool blocks, Memory& memory, int calls) {
    const int early = kind < gather ? 0 : size - 1;
    const int late = kind < gather ? 1 : 0;
    if (rank == late) MPI_Recv(nullptr, 0, MPI_INT, early, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < calls; ++i) ASSERT_MPI(call(kind, blocks, memory, i, 1, 1));
    if (rank == early) MPI_Send(nullptr, 0, MPI_INT, late, 0, comm);
  }

  // For both forms of call.
  void make_teams() {
    for (const bool blocks : {true, false}) EXPECT_EQ(sum_of_ones(comm, blocks, 1 << 18), size);
  }
};

TEST_F(Ahead, AScattervsRootDoesNotWaitForItsOwnLongBlock) {
  const std::vector counts{1 << 18, 1, 1};
  const std::vector starts{2, 0, 1};
  const std::vector in((1 << 18) + 2, 7);
  for (const bool has_team : {false, true}) {
    if (has_team) make_teams();
    std::vector out(counts[rank], 0);
    if (rank == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    ASSERT_MPI(MPI_Scatterv(in.data(), counts.data(), starts.data(), MPI_INT, out.data(),
                            counts[rank], MPI_INT, 0, comm));
    if (rank == 0) MPI_Send(nullptr, 0, MPI_INT, 1, 0, comm);
    EXPECT_TRUE(out == std::vector(counts[rank], 7));
  }
}

// The first round has more calls than come before a team.
TEST_F(Ahead, ShortRootedCallsDoNotWaitForTheirReceivers) {
  for (int round = 0; round < 2; ++round) {
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (int kind = 0; kind < kinds; ++kind) call_ahead(kind, blocks, memory, 30);
    });
    make_teams();
  }
  expect_statistics({"bcast +shm/", "gatherv +shm/"});
}

TEST_F(Ahead, AReceiveMayBeLongerThanItsSend) {
  for (int round = 0; round < 2; ++round) {
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (const int kind : {bcast, gatherv, scatterv}) {
        // Open MPI's own non-blocking calls refuse such a block of the root's.
        if (round == 0 && !blocks && kind != bcast) continue;
        ASSERT_MPI(call(kind, blocks, memory, 7, 2, 3));
        if (round > 0 || kind != bcast) ASSERT_MPI(call(kind, blocks, memory, 7, 2, 30'000));
      }
    });
    make_teams();
  }
}

// On four ranks, where Open MPI's own trees would misplace the blocks. The first two also run on
// eight ranks of two hosts, where Tutti has trees too.
using LongerReceive = Ahead;

TEST_F(LongerReceive, AGatherFillsTheStartOfEachBlock) {
  NEEDS_THE_COMPONENT();
  for (int round = 0; round < 2; ++round) {
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (const auto& [sent, room] : {std::pair(2, 3), {2, 30'000}})
        ASSERT_MPI(call(gather, blocks, memory, 7, sent, room));
      if (round > 0) ASSERT_MPI(call(gather, blocks, memory, 7, 30'000, 40'000));
    });
    make_teams();
  }
  expect_statistics({size < 8 ? "gatherv +shm/" : "gather +shm/"});
}

TEST_F(LongerReceive, AScatterFillsTheStartOfEach) {
  NEEDS_THE_COMPONENT();
  for (int round = 0; round < 2; ++round) {
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (const int room : {3, 30'000}) ASSERT_MPI(call(scatter, blocks, memory, 7, 2, room));
      if (round > 0) ASSERT_MPI(call(scatter, blocks, memory, 7, 30'000, 40'000));
    });
    make_teams();
  }
  // The root's buffers overlap, and rank 1's receive has gaps.
  std::vector data = ints(2 * size, [&](int i) { return rank == 0 ? 10 + i : -1; });
  MPI_Datatype spread = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spread);
  MPI_Type_commit(&spread);
  ASSERT_MPI(
      MPI_Scatter(data.data(), 1, MPI_INT, &data[1], 2, rank == 1 ? spread : MPI_INT, 0, comm));
  MPI_Type_free(&spread);
  EXPECT_EQ(data[1], 10 + rank);
  EXPECT_EQ(data[3], rank == 0 ? 13 : -1);
  EXPECT_EQ(sum_of_ones(comm), size);
  expect_statistics({size < 8 ? "scatterv +shm/" : "scatter +shm/"});
}

// The ranks of `shorter` send less than the others, which fill their blocks.
TEST_F(LongerReceive, AGathersRanksMayDifferInTheirSends) {
  NEEDS_THE_COMPONENT();
  const auto gather = [&](bool blocks, Memory& memory, int less, int room, unsigned shorter) {
    const auto sent = [&](int from) { return (shorter >> from & 1) != 0 ? less : room; };
    const bool is_in_place = rank == 0 && shorter == 0b1110;
    const Ints in(memory, std::vector(sent(rank), rank));
    const Ints out(memory,
                   ints(size * room, [&](int i) { return is_in_place && i < room ? 0 : -1; }));
    ASSERT_MPI(in_form(blocks, MPI_Gather, MPI_Igather, is_in_place ? MPI_IN_PLACE : in.data(),
                       sent(rank), MPI_INT, out.data(), room, MPI_INT, 0, comm));
    const auto expected = [&](int i) { return i % room < sent(i / room) ? i / room : -1; };
    if (rank == 0) EXPECT_TRUE(out.values() == ints(size * room, expected)) << room << shorter;
  };
  for (const bool has_teams : {false, true}) {
    if (has_teams) make_teams();
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (const auto& [less, room] : {std::pair(2, 3), {2, 30'000}}) {
        for (const unsigned shorter : {0b0001, 0b0100, 0b1110})
          gather(blocks, memory, less, room, shorter);
      }
      if (has_teams) gather(blocks, memory, 30'000, 40'000, 0b1010);
    });
  }
  expect_statistics({"gatherv +shm/"});
}

TEST_F(LongerReceive, AnAllgathervsRanksMaySendLessThanTheirCounts) {
  NEEDS_THE_COMPONENT();
  make_teams();
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints in(memory, std::vector(rank, rank));
    const Ints out(memory, std::vector(size * 3, -1));
    const std::vector rooms(size, 3);
    const std::vector starts = ints(size, [](int i) { return 3 * i; });
    ASSERT_MPI(in_form(blocks, MPI_Allgatherv, MPI_Iallgatherv, in.data(), rank, MPI_INT,
                       out.data(), rooms.data(), starts.data(), MPI_INT, comm));
    EXPECT_EQ(out.values(), ints(size * 3, [](int i) { return i % 3 < i / 3 ? i / 3 : -1; }));
  });
}

TEST_F(LongerReceive, AnAllgathersRanksMaySendAnyPartOfTheirBlocks) {
  NEEDS_THE_COMPONENT();
  for (const int room : {size, size, 100'000}) {
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      const Ints in(memory, std::vector(rank + 1, rank));
      const Ints out(memory, std::vector(size * room, -1));
      ASSERT_MPI(in_form(blocks, MPI_Allgather, MPI_Iallgather, in.data(), rank + 1, MPI_INT,
                         out.data(), room, MPI_INT, comm));
      EXPECT_TRUE(out.values() ==
                  ints(size * room, [&](int i) { return i % room <= i / room ? i / room : -1; }));
    });
    make_teams();
  }
  expect_statistics({"allgather +shm/"});
}

// On eight ranks of two hosts, where Open MPI's own gather would misplace the blocks.
using Tree = Ahead;

TEST_F(Tree, AGatherWhoseRanksDifferInTheirSendsIsAnError) {
  NEEDS_THE_COMPONENT();
  make_teams();
  const std::vector in(4, rank);
  std::vector out(4 * size, -1);
  const int error =
      MPI_Gather(in.data(), rank == 4 ? 2 : 4, MPI_INT, out.data(), 4, MPI_INT, 0, comm);
  if (rank == 0) EXPECT_EQ(error, MPI_ERR_NOT_SAME);
  MPI_Barrier(MPI_COMM_WORLD);
  expect_statistics({});
}

// On two ranks, where Open MPI's blocking allgathers are one message each way.
using Pair = Ahead;

TEST_F(Pair, AnAllgathersRanksMayDifferInTheirReceives) {
  NEEDS_THE_COMPONENT();
  for (const int sent : {2, 2, 40'000}) {
    for (const auto& more : {std::array{0, 1}, {30'000, 0}, {3, 5}}) {
      for_each_form_and_memory([&](bool is_even, Memory& memory) {
        const int room = sent + more[rank];
        const Ints in(memory, std::vector(sent, rank));
        const Ints out(memory, std::vector(2 * room, -1));
        const std::array rooms{room, room};
        const std::array starts{0, room};
        // Rank 1 gets there while its peer still waits in this one.
        ASSERT_MPI(call(gather, true, memory, 7, 1, 1));
        ASSERT_MPI(is_even
                       ? MPI_Allgather(in.data(), sent, MPI_INT, out.data(), room, MPI_INT, comm)
                       : MPI_Allgatherv(in.data(), sent, MPI_INT, out.data(), rooms.data(),
                                        starts.data(), MPI_INT, comm));
        EXPECT_TRUE(out.values() ==
                    ints(2 * room, [&](int i) { return i % room < sent ? i / room : -1; }));
      });
    }
  }
  expect_statistics({"allgather +shm/", "alltoallv +shm/"});
}

// Each rank fills its own block, so neither can tell that their counts differ.
TEST_F(Pair, AnAllgathervsRanksMayHaveMoreRoomForEachOther) {
  NEEDS_THE_COMPONENT();
  const auto gather = [&](Memory& memory, bool in_place, int stride, std::array<int, 2> sent) {
    std::array rooms = sent;
    rooms[1 - rank] += 1 + 2 * rank;
    const std::array starts{rooms[1] + 1, 0};
    const auto output = [&](bool has_own, bool has_peers) {
      std::vector all(stride * (starts[0] + rooms[0]), -1 - rank);
      for (const int from : {0, 1}) {
        if (!(from == rank ? has_own : has_peers)) continue;
        for (int i = 0; i < sent[from]; ++i) all[stride * (starts[from] + i)] = 2 * i + from;
      }
      return all;
    };
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_resized(MPI_INT, 0, stride * MPI_Aint{sizeof(int)}, &type);
    MPI_Type_commit(&type);
    const Ints in(memory, ints(sent[rank], [&](int i) { return 2 * i + rank; }));
    const Ints out(memory, output(in_place, false));
    ASSERT_MPI(MPI_Allgatherv(in_place ? MPI_IN_PLACE : in.data(), sent[rank], MPI_INT, out.data(),
                              rooms.data(), starts.data(), type, comm));
    EXPECT_TRUE(out.values() == output(true, true)) << in_place << stride << sent[0];
    MPI_Type_free(&type);
  };
  for (const bool has_teams : {false, true}) {
    for (const auto& sent : {std::array{2, 3}, {0, 1}, {40'000, 5}}) {
      for (int each = 0; each < 8; ++each) {
        MPI_Comm_free(&comm);
        SetUp();
        if (has_teams) make_teams();
        gather(each < 4 ? host_memory() : device_memory(), each % 2 == 1, 1 + each / 2 % 2, sent);
      }
    }
  }
}

TEST_F(Pair, AnAllgathervMayFirstHaveMoreRoomAfterManyThatHadNone) {
  NEEDS_THE_COMPONENT();
  make_teams();
  const auto gather = [&](int room_for_rank_1, int sent_by_rank_1) {
    const std::array rooms{1, room_for_rank_1};
    const std::array starts{0, 1};
    std::vector out(3, -1);
    ASSERT_MPI(MPI_Allgatherv(&rank, rank == 0 ? 1 : sent_by_rank_1, MPI_INT, out.data(),
                              rooms.data(), starts.data(), MPI_INT, comm));
    EXPECT_EQ(out, (std::vector{0, sent_by_rank_1 > 0 ? 1 : -1, -1}));
  };
  for (int i = 0; i < 300; ++i) gather(1, 1);
  gather(2 - rank, 1);
  gather(1, 0);
}

TEST_F(Pair, AnAllgathervWithTooLittleRoomIsAnError) {
  NEEDS_THE_COMPONENT();
  for (const bool has_teams : {false, true}) {
    MPI_Comm_free(&comm);
    SetUp();
    if (has_teams) make_teams();
    const std::array rooms{rank == 0 ? 3 : 2, 3};
    const std::array starts{0, 3};
    std::vector data(6, rank);
    int error = MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, data.data(), rooms.data(), starts.data(),
                               MPI_INT, comm);
    if (rank == 0 && error == MPI_SUCCESS) {  // it has all its data, and hears in its next call
      EXPECT_EQ(data, (std::vector{0, 0, 0, 1, 1, 1}));
      error = MPI_Barrier(comm);
    }
    EXPECT_EQ(error, MPI_ERR_NOT_SAME);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  expect_statistics({});
}

TEST_F(Pair, ADeadlineHoldsInTheFirstAllgatherv) {
  NEEDS_THE_COMPONENT();
  const ScopedVariable deadline("TUTTI_TIMEOUT", "2");
  make_teams();
  const std::array rooms{1, 1};
  const std::array starts{0, 1};
  std::array data{0, 0};
  if (rank == 0) {
    EXPECT_EQ(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, data.data(), rooms.data(), starts.data(),
                             MPI_INT, comm),
              MPI_ERR_OTHER);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(Pair, ALongerReceiveDoesNotHideAMismatch) {
  NEEDS_THE_COMPONENT();
  for (const bool is_barrier : {true, false}) {
    MPI_Comm_free(&comm);
    SetUp();
    make_teams();
    std::vector data(12, 0);
    EXPECT_EQ(rank == 0 && is_barrier
                  ? MPI_Barrier(comm)
                  : MPI_Allgather(&data[8], rank == 0 ? 4 : 2, MPI_INT, data.data(),
                                  rank == 0 ? 4 : 3, MPI_INT, comm),
              MPI_ERR_NOT_SAME);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST_F(Ahead, AReceiveThatIsTooShortIsAnErrorWithOrWithoutATeam) {
  NEEDS_THE_COMPONENT();
  for (const int kind : {bcast, gather, gatherv, scatter, scatterv}) {
    for (const bool has_team : {false, true}) {
      MPI_Comm_free(&comm);
      SetUp();
      if (has_team) make_teams();
      // In Open MPI, a rank that waits behind the one with the error would never return.
      const int victim = kind < gather ? size - 1 : 0;
      const int sent = rank == victim ? 2 : 3;
      const int error = call(kind, true, host_memory(), 7, sent, sent);
      if (rank == victim) EXPECT_NE(error, MPI_SUCCESS) << kind << has_team;
      MPI_Barrier(MPI_COMM_WORLD);
    }
  }
}

TEST_F(Ahead, RootsThatDifferBeforeATeamAreNamedLater) {
  NEEDS_THE_COMPONENT();
  int value = rank;
  ASSERT_MPI(MPI_Bcast(&value, 1, MPI_INT, rank, comm));
  EXPECT_EQ(MPI_Barrier(comm), MPI_ERR_NOT_SAME);
  MPI_Barrier(MPI_COMM_WORLD);
  // Open MPI would give their messages to the next communicator with this one's number.
  comm = MPI_COMM_NULL;
}

TEST_F(Ahead, LongRootedCallsMakeATeam) {
  NEEDS_THE_COMPONENT();
  for (const int kind : {bcast, scatterv, gather, reduce}) {
    ASSERT_MPI(call(kind, true, host_memory(), 7, 1 << 18, 1 << 18));
    expect_statistics({"shm/"});
    SetUp();
  }
  make_teams();
}

}  // namespace
}  // namespace tutti::test
