// The message kernel's body on CPU threads.
#include "tl/cuda/p2p/send_recv.h"

#include "core/enqueue/request.h"
#include "support/os.h"
#include "tests/harness/mail.h"
#include "tests/kernels/cpu_block.h"
#include "tests/kernels/fake_host.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

class AllP2pBuffers {
 public:
  // Pairs differ in their stripes. Slots are cut small, so that messages wrap around them.
  explicit AllP2pBuffers(int size) : device_status(size), plans_(size), tickets_(size) {
    for (int rank = 0; rank < size; ++rank) rooms_.push_back(map_pages(sizeof(P2pBuffers)));
    for (int rank = 0; rank < size; ++rank) {
      device_status[rank].failed_words[1] = &room(rank)->failed;
      for (int peer = 0; peer < size; ++peer) {
        plans_[rank].push_back(plan_op(size, peer, 1 + (rank + peer) % 3, room(peer)));
        plans_[rank].back().slot_bytes = 2 * kTileBytes;
      }
    }
  }

  // Empty messages take the host's route, and are left out.
  std::unique_ptr<Request> issue(int rank, const std::vector<tutti_call_t>& calls) {
    auto request = std::make_unique<Request>();
    const P2pGroup::Rules rules{rank, static_cast<int>(rooms_.size()), 7, false,
                                system_gpu_runtime()};
    for (tutti_call_t call : calls) {
      call.input.memory = call.output.memory = TUTTI_MEMORY_CUDA;
      if (call.input.count + call.output.count > 0) request->group.add(call, rules);
    }
    request->group.form_ops(*request, request->in_queues, rules);
    for (P2pOp& op : request->group.ops())
      op.ticket = ++tickets_[rank][way_index(op.peer, op.sends)];
    return request;
  }

  // True if all its legs have ended.
  bool launch(int rank, Request& request, bool may_wait = true) {
    std::vector<const P2pOp*> ops;
    for (const P2pOp& op : request.group.ops()) ops.push_back(&op);
    RoundOf<kMaxDeviceMessages> all{{room(rank), &device_status[rank], static_cast<uint8_t>(rank),
                                     0, 0, 0, may_wait, !may_wait}};
    const int stripes = plan_round(ops, plans_[rank], all.round, all.ops, all.messages);
    const int room = 1 + static_cast<int>(tickets_[rank][2] + rank) % 3;
    const Grid grid{static_cast<uint32_t>(deal_stripes(all.round, stripes, room)), 64};
    std::vector<std::jthread> blocks;
    blocks.reserve(grid.blocks);
    for (uint32_t block = 0; block < grid.blocks; ++block) {
      blocks.emplace_back(
          [&, block] { run_messages(CpuBlock{block, grid}, all.round, all.ops, all.messages); });
    }
    blocks.clear();
    uint64_t unfinished = 0;
    for (DeviceStatus::Outcome& each : device_status[rank].outcomes) {
      const DeviceStatus::Outcome outcome = std::exchange(each, {});
      unfinished += outcome.awaits_turn + outcome.awaits_peer;
    }
    return unfinished == 0;
  }

  std::vector<DeviceStatus> device_status;

 private:
  P2pBuffers* room(int rank) const { return reinterpret_cast<P2pBuffers*>(rooms_[rank].get()); }

  std::vector<Mapping> rooms_;
  std::vector<std::vector<KernelOp>> plans_;
  std::vector<std::array<uint64_t, kMaxP2pOps>> tickets_;
  std::jthread host_ = start_host(device_status);
};

TEST(MessageKernel, DeliversRandomLettersWhetherItWaitsOrIsLaunchedAgain) {
  for (const int size : {2, 3, 6}) {
    AllP2pBuffers rooms(size);
    on_threads(size, [&](Rank& rank) {
      std::mt19937 random(size);
      std::mt19937 own(rank.rank);
      for (int round = 0; round < 120 / size; ++round) {
        const Mail mail(random_letters(random, size, 150'000, false), rank.rank);
        const auto request = rooms.issue(rank.rank, mail.shuffled_calls());
        for (unsigned tries = own() % 4 * 2; !rooms.launch(rank.rank, *request, tries == 0);)
          --tries;
        EXPECT_TRUE(mail.delivered());
      }
    });
  }
}

TEST(MessageKernel, ALegWaitsForTheOneBeforeItAndRunsOnce) {
  AllP2pBuffers rooms(2);
  const std::vector<Letter> letters = {{0, 1, 9000}, {0, 1, 9000}};
  const Mail sent(letters, 0);
  const Mail received(letters, 1);
  const auto first = rooms.issue(0, {sent.calls()[0]});
  const auto second = rooms.issue(0, {sent.calls()[1]});
  const auto both = rooms.issue(1, received.calls());
  EXPECT_FALSE(rooms.launch(0, *second, false));
  EXPECT_FALSE(rooms.launch(1, *both, false));
  EXPECT_TRUE(received.untouched());
  for (Request* each : {first.get(), first.get(), second.get()})
    EXPECT_TRUE(rooms.launch(0, *each, false));
  EXPECT_TRUE(rooms.launch(1, *both, false));
  EXPECT_TRUE(received.delivered());
}

TEST(MessageKernel, AnotherTagCountOrTypeFailsTheTeamAndWritesOnes) {
  for (const Letter& expected : {Letter{0, 1, 12'000, 1}, Letter{0, 1, 100}, Letter{0, 1, 50'000},
                                 Letter{0, 1, 12'000, 0, TUTTI_INT8}}) {
    AllP2pBuffers rooms(2);
    const Mail sent({{0, 1, 12'000}}, 0);
    const Mail received({expected}, 1);
    rooms.launch(0, *rooms.issue(0, sent.calls()));
    rooms.launch(1, *rooms.issue(1, received.calls()));
    EXPECT_EQ(rooms.device_status[1].mismatched, 1);
    EXPECT_EQ(rooms.device_status[1].mismatches[0].sent, message_header(0, TUTTI_UINT8, 12'000));
    EXPECT_TRUE(is_all_ones(received.calls()[0].output.data, expected.count));

    const Mail answer({{1, 0, 10}}, 1);
    const Mail awaited({{1, 0, 10}}, 0);
    rooms.launch(1, *rooms.issue(1, answer.calls()));
    EXPECT_FALSE(rooms.launch(0, *rooms.issue(0, awaited.calls()), false));
  }
}

TEST(MessageKernel, AWaitReportsItsPeerAndTagAndEndsAtTheAbortWord) {
  AllP2pBuffers rooms(2);
  const Mail mail({{1, 0, 20'000, 5}}, 0);
  const std::jthread stream([&] { rooms.launch(0, *rooms.issue(0, mail.calls())); });
  const Shared report(rooms.device_status[0].stalls[1]);
  while (report.load() == 0) sleep_ms(1);
  EXPECT_EQ(std::bit_cast<DeviceStatus::Stall>(report.load()).timeout, 7);
  Shared(rooms.device_status[0].abort).store(1);
  EXPECT_THAT(Shared(rooms.device_status[0].stalled_call).load(), 5 * 256 + TUTTI_RECV);
}

}  // namespace
}  // namespace tutti::cuda_tl
