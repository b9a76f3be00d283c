// What is particular to shared memory: its pipes' counts, and reading a peer's own buffers.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <fstream>
#include <set>

#include "support/text.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"
#include "tl/shm/channel.h"

namespace tutti::test {
namespace {

// As a container's rules may. It holds for this thread alone.
bool forbid_reading_processes() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(rules), rules};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(Shm, APipeHoldsFourPiecesInOrderAsItsCountsWrap) {
  const Mapping memory = map_pages(shm::Fifo::bytes(kKiB));
  shm::Fifo to(memory.get(), kKiB);
  shm::Fifo from(memory.get(), kKiB);
  uint64_t posted = 0;
  for (uint64_t taken = 0; taken < 140'000; ++taken) {
    if (taken % 3 == 0) to.take_receipt(from.receipt() - taken % 2);
    while (to.has_room()) to.post({.bytes = posted++}, {});
    ASSERT_EQ(posted, taken + shm::Fifo::kSlots);
    ASSERT_TRUE(from.has_piece());
    ASSERT_EQ(from.slot().header.bytes, taken);
    from.free();
  }
}

TEST(Shm, PiecesAreRightForANearReaderAndAFarOne) {
  using shm::PieceWriter;
  for (const bool is_far : {false, true}) {
    PieceWriter writer(Seconds(is_far ? -1 : 1));
    std::vector<std::byte> from(2 * PieceWriter::kLeastBytes);
    for (uint32_t piece = 0; piece < 2 * PieceWriter::kPiecesBetweenTrials; ++piece) {
      const size_t bytes = PieceWriter::kLeastBytes + piece;
      for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i % 251 + piece);
      std::vector<std::byte> to(from.size());
      std::vector<std::byte> expected = to;
      std::copy_n(&from[piece % 7], bytes, &expected[piece]);
      const bool is_trial = piece % PieceWriter::kPiecesBetweenTrials == 0;
      EXPECT_EQ(writer.wants_lines(bytes), !is_far && !is_trial) << piece;
      writer.write({&to[piece], bytes}, &from[piece % 7]);
      ASSERT_TRUE(to == expected) << piece;
    }
    EXPECT_TRUE(writer.wants_lines(PieceWriter::kLeastBytes - 1));
  }
}

TEST(Shm, DirectIsRightWhereOneRankMayNotReadFromTheStartOrLater) {
  for (const int from_round : {0, 2}) {
    on_processes(3, [&](Rank& rank) {
      const TeamPtr team = rank.team("shm=@direct");
      TestCase problem({TUTTI_ALLTOALL, 70'001}, rank.rank, rank.size);
      for (int round = 0; round < 4; ++round) {
        if (rank.rank == 1 && round == from_round) ASSERT_TRUE(forbid_reading_processes());
        problem.refill();
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        ASSERT_TRUE(problem.solved());
        EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/direct");
      }
    });
  }
}

TEST(Shm, DirectNamesCountsThatDifferAndStaysInBounds) {
  on_threads(2, [](Rank& rank) {
    const TestCase problem({TUTTI_ALLTOALLV, rank.rank == 0 ? 5000 : 70}, rank.rank, rank.size);
    EXPECT_ERROR(tutti_call(rank.team("shm=@direct").get(), &problem.call(), kNoStream),
                 TUTTI_ERROR_MISMATCH, "counts differ.*rank 1");
    EXPECT_TRUE(problem.in_bounds());
  });
}

// Rank 0 has done all its part when it gives up, so only its word can tell rank 1.
// The inodes of the shared memory that this process has mapped.
std::set<std::string> mapped_segments() {
  std::set<std::string> inodes;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:tutti") != line.npos) inodes.emplace(split(line, " ")[4]);
  }
  return inodes;
}

// Each leaves its FIFOs and rings at other counts, and the next has its ranks in another order.
TEST(Shm, ATeamsMemoryPassesOnToTheNext) {
  on_processes(3, [](Rank& rank) {
    {
      const TeamPtr world = rank.team();
      std::mt19937 random(1);
      std::set<std::string> first;
      for (int round = 0; round < 12; ++round) {
        tutti_team_options_t options = tutti_team_defaults();
        options.flags = TUTTI_TEAM_RUN_AHEAD;
        options.timeout = 5;
        tutti_team_t* made = nullptr;
        ASSERT_OK(tutti_team_split(world.get(), 0, (rank.rank + round) % 3, &options, &made));
        TeamPtr team(made, tutti_team_destroy);
        const int place = tutti_team_rank(made);
        for (int call = 0; call < 1 + round % 4 * 20; ++call) {
          const auto collective = static_cast<tutti_collective_t>(random() % kCollectiveCount);
          const TestCase problem(random_spec(random, collective, place, 3, 60'000), place, 3);
          if (place == call % 3) sleep_ms(call < 3 ? 2 : 0);
          ASSERT_OK(tutti_call(made, &problem.call(), kNoStream));
          ASSERT_TRUE(problem.solved());
        }
        team.reset();
        if (round == 0) first = mapped_segments();
        EXPECT_EQ(mapped_segments(), first);
      }
      EXPECT_EQ(first.size(), 3U);  // and the world's own, with its flight recorder
    }
    EXPECT_THAT(mapped_segments(), testing::IsEmpty());
  });
}

// The pairs change, so that two ranks offer different memory.
TEST(Shm, MemoryDoesNotPassOnToOtherProcesses) {
  on_processes(4, [](Rank& rank) {
    const TeamPtr world = rank.team();
    for (int round = 0; round < 8; ++round) {
      tutti_team_t* made = nullptr;
      const int color = round % 3 == 2 ? rank.rank % 2 : rank.rank / 2;
      ASSERT_OK(tutti_team_split(world.get(), color, 0, nullptr, &made));
      const TeamPtr team(made, tutti_team_destroy);
      TestCase problem({TUTTI_ALLREDUCE, 1000 + color}, tutti_team_rank(made), 2);
      tutti_call_t call = problem.call();
      call.timeout = 5;
      ASSERT_OK(tutti_call(made, &call, kNoStream));
      ASSERT_TRUE(problem.solved());
    }
  });
}

TEST(Shm, DirectDoesNotTrustABufferWhoseOwnerHasGivenUp) {
  constexpr size_t kBytes = 1000;
  const size_t room = 2 * shm::ShmChannel::part_bytes(2);
  const Descriptor segment = create_segment(room);
  std::vector<shm::ShmChannel> channels;
  channels.reserve(2);
  std::vector<std::byte> blocks[2];
  Exchange exchanges[2];
  for (const int rank : {0, 1}) {
    channels.emplace_back(rank, 2, map_segment(segment, room));
    blocks[rank].resize(2 * kBytes);
    exchanges[rank].receives = {{&blocks[rank][0], kBytes}, {&blocks[rank][kBytes], kBytes}};
    exchanges[rank].sends.assign(2, exchanges[rank].receives[rank]);
  }
  Task reader = shm::read_directly(channels[1], exchanges[1]);
  Task owner = shm::read_directly(channels[0], exchanges[0]);
  ASSERT_NE(reader.step(), Task::Step::done);
  ASSERT_NE(owner.step(), Task::Step::done);
  owner = {};
  for (int poll = 0; poll < 5; ++poll) EXPECT_NE(reader.step(), Task::Step::done);
}

TEST(Shm, OutputsTooLargeForTheCachesAreRightAtOddAddresses) {
  if (kFindsRaces) GTEST_SKIP() << "too long for ThreadSanitizer";
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team("shm=allgather:@pairwise");
    for (const Spec spec : {Spec{.count = 1'500'007, .input_offset = 5, .output_offset = 3},
                            Spec{TUTTI_ALLREDUCE, 530'003, TUTTI_INT64}}) {
      const TestCase problem(spec, rank.rank, rank.size);
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      ASSERT_TRUE(problem.solved());
    }
  });
}

}  // namespace
}  // namespace tutti::test
