// The send/recv kernel on the simulator.
#include "core/enqueue/request.h"
#include "tests/harness/mail.h"
#include "tests/kernels/machine.h"
#include "tl/cuda/p2p/plan.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

class P2pMachine : public Machine {
 public:
  // Pairs differ in their stripes. Slots are cut small, so that messages wrap around them.
  explicit P2pMachine(int size, uint32_t seed = 1)
      : Machine(size, seed), plans_(size), tickets_(size) {
    constexpr uint16_t kSlotTiles = 2;
    std::vector<P2pFifo*> fifos(size * size);
    for (P2pFifo*& each : fifos) {
      each = reinterpret_cast<P2pFifo*>(
          reserve(sizeof(P2pFifo) + 3 * kP2pSlots * kSlotTiles * kTileBytes, alignof(P2pFifo)));
    }
    for (int rank = 0; rank < size; ++rank) {
      states_.push_back(&make<P2pState>());
      status(rank).failed_words[1] = &states_[rank]->failed;
      for (int peer = 0; peer < size; ++peer) {
        plans_[rank].push_back({.own = fifos[rank * size + peer],
                                .theirs = fifos[peer * size + rank],
                                .peer = peer,
                                .slot_tiles = kSlotTiles,
                                .fifo = fifo_for(peer),
                                .stripes = static_cast<uint8_t>(1 + (rank + peer) % 3)});
      }
    }
  }

  static uint8_t fifo_for(int peer) { return kMaxFifos - 1 - peer; }

  // Empty messages take the host's route, and are left out.
  std::unique_ptr<Request> issue(int rank, const std::vector<tutti_call_t>& calls,
                                 bool is_captured = false) {
    auto request = std::make_unique<Request>();
    const P2pGroup::Rules rules{rank, size, 7, false, runtime_};
    for (tutti_call_t call : calls) {
      call.input.memory = call.output.memory = TUTTI_MEMORY_CUDA;
      if (call.input.count + call.output.count > 0) request->group.add(call, rules);
    }
    request->group.form_ops(*request, request->in_queues, rules);
    for (P2pOp& op : request->group.ops())
      op.ticket = is_captured ? 0 : ++tickets_[rank][op_index(op.peer, op.sends)];
    return request;
  }

  // Runs one kernel to its end. True if all of the request's ops have ended, or it is a gate.
  bool advance(int rank, Request& request, bool may_wait = true, bool is_gate = false) {
    constexpr size_t kLargest = std::size(kP2pCapacities) - 1;
    std::vector<const P2pOp*> ops;
    for (const P2pOp& op : request.group.ops()) ops.push_back(&op);
    P2pParameter<kP2pCapacities[kLargest]> all{{.state = states_[rank],
                                                .device_status = &status(rank),
                                                .may_wait = may_wait,
                                                .tells_host = !may_wait,
                                                .is_gate = is_gate}};
    const int stripes = list_ops(ops, plans_[rank], all.args, all.ops, all.messages);
    const int room = is_gate ? 1 : 1 + static_cast<int>(tickets_[rank][2] + rank) % 3;
    const auto blocks = static_cast<uint32_t>(deal_stripes(all.args, stripes, room));
    launch_on_cpu(p2p_kernel(kLargest), {blocks, 3 * kLanes}, all);
    synchronize();
    uint64_t unfinished = 0;
    for (DeviceStatus::Outcome& each : status(rank).outcomes) {
      const DeviceStatus::Outcome outcome = std::exchange(each, {});
      unfinished += outcome.awaits_turn + outcome.awaits_peer;
    }
    return unfinished == 0;
  }

  void pass_gate(int rank, Request& request) { advance(rank, request, true, true); }

  // For a test whose one host thread launches for all ranks, each kernel after the last.
  template <class Body>
  void in_sequence(Body body) {
    on_ranks([&](int rank) { rank == 0 ? body() : void(); });
  }

 private:
  // Without a driver its first use throws and catches, which AddressSanitizer cannot follow on a
  // fiber.
  GpuRuntime& runtime_ = system_gpu_runtime();
  std::vector<P2pState*> states_;
  std::vector<std::vector<KernelOp>> plans_;
  std::vector<std::array<uint64_t, kMaxP2pOps>> tickets_;
};

TEST(SendRecvKernel, DeliversRandomMessagesWhetherItWaitsOrIsLaunchedAgain) {
  for (const int size : {2, 3, 6}) {
    P2pMachine machine(size, size);
    machine.on_ranks([&](int rank) {
      std::mt19937 random(size);
      std::mt19937 own(rank);
      for (int round = 0; round < 60 / size; ++round) {
        const Mail mail(random_letters(random, size, 80'000, false), rank, machine);
        const auto request = machine.issue(rank, mail.shuffled_calls());
        for (unsigned tries = own() % 4 * 2; !machine.advance(rank, *request, tries == 0);) --tries;
        EXPECT_TRUE(mail.delivered());
      }
    });
  }
}

TEST(SendRecvKernel, DeliversRandomMessagesBehindGatesCapturedOrNot) {
  for (const int size : {2, 3, 4}) {
    P2pMachine machine(size, size);
    machine.on_ranks([&](int rank) {
      std::mt19937 random(size);
      std::mt19937 own(rank);
      for (int round = 0; round < 60 / size; ++round) {
        const Mail mail(random_letters(random, size, 40'000, false), rank, machine);
        const auto request = machine.issue(rank, mail.shuffled_calls(), own() % 2 == 0);
        Simulator::sleep(own() % 3 * 400'000);
        if (own() % 4 != 0) machine.pass_gate(rank, *request);
        machine.advance(rank, *request);
        EXPECT_TRUE(mail.delivered());
      }
    });
  }
}

// Rank 2 comes only once rank 1 has its whole message, and takes its own two in two launches.
TEST(SendRecvKernel, AGateServesThePeersThatHaveComeAndEndsWhenAllMessagesHaveBegun) {
  P2pMachine machine(3);
  const std::vector<Letter> letters = {{0, 1, 50'000}, {0, 2, 50'000}, {0, 2, 200'000}};
  int step = 0;
  machine.on_ranks([&](int rank) {
    const Mail mail(letters, rank, machine);
    if (rank == 0) {
      const auto request = machine.issue(0, mail.calls());
      machine.pass_gate(0, *request);
      EXPECT_EQ(step, 3);
      step = 4;
      machine.advance(0, *request);
      return;
    }
    while (rank == 2 && step == 0) Simulator::sleep(100'000);
    for (const tutti_call_t& call : mail.calls()) {
      Simulator::sleep(1'000'000);
      if (rank == 2) ++step;
      machine.advance(rank, *machine.issue(rank, {call}));
    }
    if (rank == 1) ++step;
    EXPECT_EQ(step, rank == 1 ? 1 : 4);
    EXPECT_TRUE(mail.delivered());
  });
}

TEST(SendRecvKernel, AnOpWaitsForTheOneBeforeItAndRunsOnce) {
  P2pMachine machine(2);
  machine.in_sequence([&] {
    const std::vector<Letter> letters = {{0, 1, 9000}, {0, 1, 9000}};
    const Mail sent(letters, 0, machine);
    const Mail received(letters, 1, machine);
    const auto first = machine.issue(0, {sent.calls()[0]});
    const auto second = machine.issue(0, {sent.calls()[1]});
    const auto both = machine.issue(1, received.calls());
    EXPECT_FALSE(machine.advance(0, *second, false));
    EXPECT_FALSE(machine.advance(1, *both, false));
    EXPECT_TRUE(received.untouched());
    for (Request* each : {first.get(), first.get(), second.get()})
      EXPECT_TRUE(machine.advance(0, *each, false));
    EXPECT_TRUE(machine.advance(1, *both, false));
    EXPECT_TRUE(received.delivered());
  });
}

TEST(SendRecvKernel, OpsOnTwoStreamsKeepTheirOrder) {
  P2pMachine machine(2);
  const std::vector<Letter> letters = {{0, 1, 50'000}, {0, 1, 50'000}};
  const Mail mails[] = {{letters, 0, machine}, {letters, 1, machine}};
  for (int rank = 0; rank < 2; ++rank) {
    for (const tutti_call_t& call : mails[rank].calls()) {
      const std::shared_ptr<Request> request = machine.issue(rank, {call});
      machine.spawn(rank, [&machine, rank, request] { machine.advance(rank, *request); });
    }
  }
  EXPECT_TRUE(machine.run());
  EXPECT_TRUE(mails[1].delivered());
}

TEST(SendRecvPlan, AllStripesOfALargeMessageHaveTheSameNumberOfPieces) {
  const KernelOp plan{.slot_tiles = 45, .stripes = 16};
  for (const auto& [bytes, tiles] : {std::pair<size_t, int>(1, 8),
                                     {kMiB, 32},
                                     {2 * kMiB, 32},
                                     {3 * kMiB, 32},
                                     {45 * kMiB, 45}}) {
    const Message message{{nullptr, bytes}};
    const P2pOp op{.messages = {&message, 1}};
    const P2pOp* const only = &op;
    P2pParameter<1> all{};
    list_ops({&only, 1}, {&plan, 1}, all.args, all.ops, all.messages);
    EXPECT_EQ(all.messages[0].piece_tiles, tiles) << bytes;
  }
}

TEST(SendRecvPlan, OnlyMessagesThatAWiderGridSpeedsUpTakeAGate) {
  const auto repays = [](size_t bytes, int narrow, int wide) {
    const Message message{{nullptr, bytes}};
    const P2pOp op{.messages = {&message, 1}};
    const P2pOp* const only = &op;
    return repays_gate({&only, 1}, narrow, wide);
  };
  EXPECT_TRUE(repays(kMiB, 1, 8));
  EXPECT_FALSE(repays(16 * kKiB, 1, 8));
  EXPECT_FALSE(repays(kMiB, 6, 8));
  EXPECT_FALSE(repays(64 * kMiB, 8, 8));
}

TEST(SendRecvKernel, AnotherTagCountOrTypeFailsTheTeamAndWritesOnes) {
  for (const Letter& expected : {Letter{0, 1, 12'000, 1}, Letter{0, 1, 100}, Letter{0, 1, 50'000},
                                 Letter{0, 1, 12'000, 0, TUTTI_INT8}}) {
    P2pMachine machine(2);
    machine.in_sequence([&] {
      const Mail sent({{0, 1, 12'000}}, 0, machine);
      const Mail received({expected}, 1, machine);
      machine.advance(0, *machine.issue(0, sent.calls()));
      machine.advance(1, *machine.issue(1, received.calls()));
      EXPECT_EQ(machine.status(1).mismatched, 1);
      EXPECT_EQ(machine.mismatches[1].sent, message_header(0, TUTTI_UINT8, 12'000));
      EXPECT_TRUE(is_all_ones(machine, received.calls()[0].output.data, expected.count));

      const Mail answer({{1, 0, 10}}, 1, machine);
      const Mail awaited({{1, 0, 10}}, 0, machine);
      machine.advance(1, *machine.issue(1, answer.calls()));
      EXPECT_FALSE(machine.advance(0, *machine.issue(0, awaited.calls()), false));
    });
  }
}

TEST(SendRecvKernel, AWaitReportsItsPeerAndTagAndEndsAtTheAbortWord) {
  P2pMachine machine(2);
  machine.on_ranks([&](int rank) {
    if (rank == 0) {
      const Mail mail({{1, 0, 20'000, 5}}, 0, machine);
      machine.advance(0, *machine.issue(0, mail.calls()));
      return;
    }
    const SystemAtomic report(
        machine.status(0).stalls[DeviceStatus::kFirstFifo + P2pMachine::fifo_for(1)]);
    while (report.load(kRelaxed) == 0) spin_pause();
    EXPECT_EQ(std::bit_cast<DeviceStatus::Stall>(report.load(kRelaxed)).timeout, 7);
    EXPECT_EQ(machine.status(0).stalled_call, 5 * 256 + TUTTI_RECV);
    machine.abort(0);
  });
}

}  // namespace
}  // namespace tutti::cuda_tl
