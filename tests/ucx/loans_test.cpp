// Long messages, which their receivers pull out of the callers' buffers. UCX's shared memory stands
// in for RDMA.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <thread>

#include "tests/harness/faults.h"
#include "tests/harness/mail.h"
#include "tests/ucx/ucx.h"
#include "tl/list.h"

namespace {
std::atomic<size_t> bytes_pulled;
std::function<void()> before_each_pull;
}  // namespace

// Stands in for libc's, by which UCX pulls up to 512 KiB at a time. It also probes a peer by a
// few bytes.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] ssize_t process_vm_readv(pid_t peer, const iovec* to,
                                                                   unsigned long to_count,
                                                                   const iovec* from,
                                                                   unsigned long from_count,
                                                                   unsigned long flags) noexcept {
  const bool is_probe = from->iov_len <= 32;
  if (!is_probe && before_each_pull) before_each_pull();
  const ssize_t bytes = syscall(SYS_process_vm_readv, peer, to, to_count, from, from_count, flags);
  if (bytes > 0 && !is_probe) bytes_pulled += bytes;
  return bytes;
}

namespace tutti::test {
namespace {

class UcxLoans : public UcxTest {
 protected:
  void SetUp() override {
    UcxTest::SetUp();
    if (!can_reach_into_processes()) GTEST_SKIP() << "processes may not read each other's memory";
  }

  static constexpr int64_t kLong = 3'000'000;

 private:
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
  ScopedVariable network_{"UCX_TLS", "sm,self"};
};

TEST_F(UcxLoans, EachAlgorithmSolvesRandomCallsAndLongOnesArePulled) {
  for (const int size : {3, 4}) {
    on_processes(size, [](Rank& rank) {
      force_each_algorithm<1'000'000>(rank);
      const TeamPtr team = rank.team();
      bytes_pulled = 0;
      solve_once(team, rank, {TUTTI_ALLGATHER, 100});
      EXPECT_EQ(bytes_pulled, 0U);
      solve_once(team, rank, {TUTTI_ALLGATHER, 300'000});
      EXPECT_EQ(bytes_pulled, (rank.size - 1) * 300'000U);
    });
  }
}

TEST_F(UcxLoans, AMessageIsPulledOnlyIfItsSenderWouldWaitAnyway) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (const int64_t bytes : {kLong / 2, kLong}) {
      const Mail mail({{0, 1, bytes}}, rank.rank);
      ASSERT_OK(tutti_call(team.get(), mail.calls().data(), kNoStream));
      EXPECT_TRUE(mail.delivered());
    }
    EXPECT_EQ(bytes_pulled, static_cast<size_t>(rank.rank * kLong));
  });
}

TEST_F(UcxLoans, AMismatchIsNamedAndNothingIsPulled) {
  on_processes(2, [](Rank& rank) {
    expect_mismatch(rank, {TUTTI_ALLGATHER, 200'000 + rank.rank}, "count is .*200001 on rank 1");
    expect_mismatch(rank, {TUTTI_ALLTOALL, 60'000, rank.rank == 0 ? TUTTI_INT32 : TUTTI_FLOAT32},
                    "type is .*float32 on rank 1");
    EXPECT_EQ(bytes_pulled, 0U);
  });
}

// Rank 1 is held up at its first pull until the root has given up and reused, or freed, its buffer.
TEST_F(UcxLoans, WhatIsPulledFromAFailedCallIsNotBelievedAndTheRanksGoOn) {
  for (const bool frees : {false, true}) {
    on_processes(2, [&](Rank& rank) {
      const TeamPtr team = rank.team();
      const TeamPtr other = rank.team();
      for (const TeamPtr* each : {&team, &other}) solve_once(*each, rank, {TUTTI_BCAST, 300'000});
      void* const data =
          mmap(nullptr, kLong, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      tutti_call_t call = tutti_call_of(TUTTI_BCAST);
      call.input = call.output = {.data = data, .count = kLong, .type = TUTTI_UINT8};
      bool is_held = rank.rank == 1;
      before_each_pull = [&] {
        if (std::exchange(is_held, false)) rank.meet();
      };
      if (rank.rank == 0) {
        call.timeout = 0.2;
        EXPECT_EQ(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT);
        frees ? static_cast<void>(mprotect(data, kLong, PROT_NONE))
              : static_cast<void>(std::memset(data, 1, kLong));
        rank.meet();
      } else {
        EXPECT_NE(tutti_call(team.get(), &call, kNoStream), TUTTI_OK);
        EXPECT_FALSE(is_held);
      }
      rank.meet();
      // A read of memory that is gone costs the connection.
      if (!frees) solve_once(other, rank, {TUTTI_ALLGATHER, 300'000});
      solve_once(rank.team(), rank, {TUTTI_ALLGATHER, 300'000});
      before_each_pull = nullptr;
    });
  }
}

TEST_F(UcxLoans, ACallThatFailsAmidAPullReturnsOnlyWhenThatHasEnded) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TeamPtr other = rank.team();
    TestCase problem({TUTTI_BCAST, kLong}, rank.rank, rank.size);
    std::atomic<int> pulls = 0;
    before_each_pull = [&] {
      ++pulls;
      sleep_ms(30);
    };
    std::jthread aborter([&] {
      while (rank.rank == 1 && pulls == 0) sleep_ms(1);
      if (rank.rank == 1) tutti_team_abort(team.get());
    });
    const tutti_status_t status = tutti_call(team.get(), &problem.call(), kNoStream);
    const int at_return = pulls;
    problem.refill();
    solve_once(other, rank, {TUTTI_BARRIER});
    sleep_ms(100);
    if (rank.rank == 1) EXPECT_ERROR(status, TUTTI_ERROR_ABORTED, "");
    EXPECT_EQ(pulls, at_return);
    EXPECT_TRUE(problem.untouched());
    before_each_pull = nullptr;
  });
}

TEST_F(UcxLoans, ALatePeerGivesALoanBackUnread) {
  on_processes(2, [](Rank& rank) {
    come_after_the_call_has_failed(rank);
    if (rank.rank == 1) EXPECT_LT(bytes_pulled, 900'000U);
  });
}

// Packets go over TCP, because a sender that dies amid one blocks UCX's shared memory for good.
TEST_F(UcxLoans, SurviveRandomFaults) {
  const ScopedVariable network("UCX_TLS", "tcp,cma");
  on_processes(2, [](Rank& rank) {
    solve_once(rank.team(), rank, {TUTTI_ALLGATHER, 300'000});
    EXPECT_EQ(bytes_pulled, 300'000U);
  });
  run_faults({.transports = "ucx"}, rounds(4, 150));
}

TEST(UcxLanes, AreOneSidedOnlyWhereTheNetworkReadsByItself) {
  const std::string tcp =
      "#   lane[0]:  1:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] rma_bw#0 am\n";
  const std::string ipc =
      "#   lane[1]: 12:cuda_ipc/cuda.0 md[5] -> md[5]/cuda_ipc/sysdev[2] seg 0 rma_bw#1\n";
  const std::string eager =
      "#   lane[0]:  3:rc_verbs/mlx5_0:1.0 md[2] -> md[2]/ib/sysdev[1] am am_bw#0\n";
  const std::string rdma =
      "#   lane[1]:  4:dc_mlx5/mlx5_1:1.0 md[3] -> md[3]/ib/sysdev[2] rma_bw#0\n";
  const auto read = [](const std::string& printed, bool for_gpu) {
    const ucx::Lanes lanes = ucx::read_lanes("#\n# UCP endpoint\n" + printed, for_gpu);
    return std::pair(lanes.over_tcp, lanes.one_sided);
  };
  EXPECT_EQ(read("", false), std::pair(true, false));
  EXPECT_EQ(read(tcp + ipc, false), std::pair(true, false));
  EXPECT_EQ(read(tcp + ipc, true), std::pair(true, true));
  EXPECT_EQ(read(eager, false), std::pair(false, false));
  EXPECT_EQ(read(eager + rdma, false), std::pair(false, true));
  EXPECT_EQ(read(eager + rdma, true), std::pair(false, true));
}

}  // namespace
}  // namespace tutti::test
