// Every algorithm gives the reference's result on device memory, in every call form.
#include <list>

#include "memory/host_reduce.h"
#include "tests/device/forms.h"
#include "tests/device/words.h"
#include "tl/list.h"

namespace tutti::test {
namespace {

using DeviceResults = DeviceTest;

Algorithm row_of(const std::string& algorithm) {
  for (const Algorithm& each : cuda_transport().algorithms) {
    if (each.traits.name == algorithm) return each;
  }
  return {{.collectives = kAllCollectives}};  // the model's own
}

class EveryAlgorithm : public DeviceTest, public testing::WithParamInterface<int> {};

// The form differs from rank to rank, as do the pointers' alignments.
TEST_P(EveryAlgorithm, SolvesRandomCallsAtAnyAlignmentInAnyForm) {
  on_devices(GetParam(), [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(
        rank,
        [&](tutti_team_options_t options, const std::string& algorithm) {
          const TeamPtr team = Rank::join(options);
          ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
          std::mt19937 random(rank.size);
          for (size_t round = 0; round < 3 * kCollectiveCount && !HasFailure(); ++round) {
            tutti_collective_t collective = TUTTI_ALLGATHER;
            for (size_t each = round;
                 each == round || !contains(row_of(algorithm).traits.collectives, collective);
                 each += 3) {
              collective = static_cast<tutti_collective_t>(each % kCollectiveCount);
            }
            const bool large =
                row_of(algorithm).traits.max_bytes_on(rank.size) > 9'000'000 && round % 5 == 0;
            const int64_t most = large ? 9'000'000 / rank.size / rank.size : 65'000 / rank.size;
            Spec spec = random_spec(random, collective, rank.rank, rank.size, most);
            if (contains(kReductions, collective) &&
                !row_of(algorithm).reductions.has({spec.type, spec.op})) {
              spec.count = spec.count * kTypeSizes[spec.type] / 2;
              spec.type = round % 2 == 0 ? TUTTI_FLOAT16 : TUTTI_BFLOAT16;
              spec.op = TUTTI_SUM;
            }
            TestCase problem(spec, rank.rank, rank.size, device_memory());
            const auto form =
                static_cast<Form>((random() + rank.rank * (round % 2)) % int(Form::end));
            solve(team, problem, form, *stream);
            if (rank.size > 1) EXPECT_EQ(tutti_team_last_choice(team.get()), "cuda/" + algorithm);
          }
        },
        true);
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, EveryAlgorithm, testing::Values(1, 2, 3, 5, 8),
                         testing::PrintToStringParamName());

// Any bit patterns: subnormals, infinities and NaNs too.
TEST_F(DeviceResults, EveryTypeAndOpGivesTheHostsBitsAtAnySizeAndPosition) {
  on_devices(3, [](Rank& rank) {
    constexpr int64_t kBytes = 4800;
    std::mt19937 random(rank.rank);
    std::vector<uint8_t> input(kBytes);
    for (uint8_t& each : input) each = random() % 8 == 0 ? 0x7f * (random() % 2) : random();
    const auto memory = device_memory().allocate(2 * kBytes);
    device_memory().copy(memory.get(), input.data(), kBytes);
    for_each_algorithm(
        rank,
        [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
          options.flags = TUTTI_TEAM_REPRODUCIBLE;
          const TeamPtr team = Rank::join(options);
          for (size_t pair = 0; pair < kTypeNames.size() * kOpNames.size(); ++pair) {
            const auto type = static_cast<tutti_type_t>(pair / kOpNames.size());
            tutti_call_t call = tutti_call_of(TUTTI_ALLREDUCE);
            call.op = static_cast<tutti_op_t>(pair % kOpNames.size());
            call.scale = 0.3;
            if (!contains(ops_of(type), call.op)) continue;
            std::vector<uint8_t> on_host(kBytes);
            call.input = {input.data(), kBytes / kTypeSizes[type], nullptr, nullptr, type};
            call.output = call.input;
            call.output.data = on_host.data();
            ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
            const int64_t skipped = pair % 3 * 8;
            call.input.data = memory.get() + skipped;
            call.output.data = memory.get() + kBytes;
            call.input.count = call.output.count = (kBytes - skipped) / kTypeSizes[type];
            ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
            std::vector<uint8_t> on_device = on_host;
            device_memory().copy(on_device.data() + skipped, call.output.data, kBytes - skipped);
            EXPECT_TRUE(on_device == on_host) << name_of(type) << " " << name_of(call.op);
          }
        },
        true);
  });
}

// The second has to wait for the first, which the host runs.
// A pair's kernel adds them with the GPU's own 16-bit instruction, and so does a norm its residual.
TEST_F(DeviceResults, APairsSumOfEvery16BitPatternHasTheHostsBits) {
  on_devices(2, [](Rank& rank) {
    // Each meets itself, its negative, a neighbour, and patterns with other exponents.
    std::vector<uint16_t> input;
    for (const int flipped : {0, 0x8000, 0x8001, 0x0081, 0x8480, 0x0fff, 0x7000, 0xffff}) {
      for (int bits = 0; bits <= UINT16_MAX; ++bits) input.push_back(bits ^ flipped * rank.rank);
    }
    const size_t bytes = input.size() * sizeof input[0];
    const auto memory = device_memory().allocate(bytes);
    const TeamPtr team = rank.team();
    for (const tutti_type_t type : {TUTTI_FLOAT16, TUTTI_BFLOAT16}) {
      for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG}) {
        std::vector<uint16_t> on_host = input;
        std::vector<uint16_t> on_device = input;
        device_memory().copy(memory.get(), input.data(), bytes);
        for (void* const data : std::array<void*, 2>{on_host.data(), memory.get()})
          ASSERT_OK(
              tutti_allreduce(team.get(), data, data, std::ssize(input), type, op, kNoStream));
        device_memory().copy(on_device.data(), memory.get(), bytes);
        EXPECT_TRUE(on_device == on_host) << name_of(type) << " " << name_of(op);
      }
    }
  });
}

TEST_F(DeviceResults, AMixedTeamRunsAStagedRequestAndThenAQueuedOne) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    const TestCase staged({.count = 100}, rank.rank, rank.size,
                          rank.rank == 0 ? host_memory() : device_memory());
    const TestCase queued({.count = 200}, rank.rank, rank.size, device_memory());
    const tutti_call_t calls[] = {staged.call(), queued.call()};
    tutti_request_t* group = nullptr;
    ASSERT_OK(tutti_prepare(team.get(), calls, 2, &group));
    for (int pass = 0; pass < 3; ++pass) {
      ASSERT_OK(tutti_start(group, kNoStream));
      ASSERT_OK(tutti_wait(group));
    }
    tutti_request_free(group);
    EXPECT_TRUE(staged.solved());
    EXPECT_TRUE(queued.solved());
  });
}

// The ranks share its stage, which takes these in two rounds.
TEST_F(DeviceResults, ALongResultThatAllRanksGetIsRightThroughTheHost) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = prepared(rank.team("nccl=0;cuda=@bounce"));
    int form = rank.rank;
    for (Spec spec : {Spec{TUTTI_ALLGATHER, 1'400'001},
                      {TUTTI_ALLGATHERV, 2'000'000},
                      {.collective = TUTTI_BCAST, .count = 4'200'001, .root = 1}}) {
      for (const bool in_place : {false, true}) {
        spec.in_place = in_place;
        TestCase problem(spec, rank.rank, rank.size, device_memory());
        solve(team, problem, static_cast<Form>(form++ % int(Form::end)), *stream);
      }
    }
  });
}

TEST_F(DeviceResults, OddCountsAtOffsetsThatDifferByRankAreExact) {
  for (const int size : {2, 3, 8}) {
    on_devices(size, [](Rank& rank) {
      const TeamPtr& team = rank.team();
      for (const int64_t count : {1, 3, 17, 1000003}) {
        const size_t off = (rank.rank + count) % 8;
        TestCase problem({.count = count,
                          .type = TUTTI_FLOAT16,
                          .input_offset = 2 * off,
                          .output_offset = 2 * (7 - off)},
                         rank.rank, rank.size, device_memory());
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        ASSERT_TRUE(problem.solved());
      }
    });
  }
}

TEST_F(DeviceResults, AnAverageOverOneRankIsItsInputToTheLastElement) {
  on_devices(1, [](Rank& rank) {
    const TeamPtr& team = rank.team();
    for (const int64_t count : {1024, 1025, 1032, 65'536, 65'537, 65'544}) {
      const TestCase problem({TUTTI_ALLREDUCE, count, TUTTI_BFLOAT16, TUTTI_AVG}, 0, 1,
                             device_memory());
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
      EXPECT_STREQ(tutti_team_last_choice(team.get()), "self/gpu_copy");
    }
  });
}

TEST_F(DeviceResults, StreamCallsOfChangingSizeWithBarriersBetweenAllFinish) {
  for (const int size : {2, 5, 6}) {
    on_devices(size, [](Rank& rank) {
      const auto stream = new_stream();
      const TeamPtr& team = rank.team();
      std::list<TestCase> problems;
      for (const int64_t count : {4, 300'000, 1, 70'000, 0, 20'000, 5'000, 130'000, 9}) {
        problems.emplace_back(Spec{.count = count}, rank.rank, rank.size, device_memory());
      }
      int round = 0;
      for (const TestCase& each : problems) {
        ASSERT_OK(tutti_call(team.get(), &each.call(), stream->handle()));
        ASSERT_OK(tutti_barrier(team.get(), ++round % 2 == 0 ? stream->handle() : kNoStream));
      }
      stream->finish();
      for (const TestCase& each : problems) EXPECT_TRUE(each.solved());
    });
  }
}

TEST_F(DeviceResults, AGraphReplaysOnNewInputBetweenEagerCallsAndOutlivesItsTeam) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      TestCase captured({.count = 20'000}, rank.rank, rank.size, device_memory());
      TestCase eager({.count = 100}, rank.rank, rank.size, device_memory());
      const auto replay = stream->capture(
          [&] { ASSERT_OK(tutti_call(team.get(), &captured.call(), stream->handle())); });
      for (int pass = 0; pass < 100; ++pass) {
        captured.refill();
        eager.refill();
        replay();
        if (pass % 3 == 0) ASSERT_OK(tutti_call(team.get(), &eager.call(), stream->handle()));
        stream->finish();
        ASSERT_TRUE(captured.solved());
        ASSERT_TRUE(pass % 3 == 0 ? eager.solved() : eager.untouched());
      }
      EXPECT_OK(tutti_team_destroy(team.release()));
    });
  });
}

TEST_F(DeviceResults, AMixedTeamThatHasStoppedVotingTakesDeviceBuffersAndVotesAgain) {
  on_devices(3, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    std::mt19937 random(1);
    const auto run = [&](tutti_collective_t collective, Memory& memory) {
      Spec spec = random_spec(random, collective, rank.rank, rank.size, 3000);
      spec.count += 40;
      const TestCase problem(spec, rank.rank, rank.size, memory);
      EXPECT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
      return std::string(tutti_team_last_choice(team.get()));
    };
    for (int i = 0; i < 20; ++i) run(TUTTI_ALLREDUCE, host_memory());
    for (size_t each = 0; each < kCollectiveCount; ++each) {
      if (contains(kOpenEnded, each)) continue;
      Memory& memory = each % 3 == rank.rank % 2U ? host_memory() : device_memory();
      EXPECT_THAT(run(static_cast<tutti_collective_t>(each), memory), testing::StartsWith("shm/"));
    }
    for (int i = 0; i < 64; ++i) run(TUTTI_ALLGATHER, host_memory());
    EXPECT_THAT(run(TUTTI_ALLGATHER, device_memory()), testing::StartsWith("cuda/"));
  });
}

TEST_F(DeviceResults, CopiesGoInOrderBetweenAnyKindsOfMemory) {
  on_devices(1, [](Rank& /*rank*/) {
    const auto memory = device_memory().allocate(8);
    const std::string text = "in order";
    std::string middle(8, ' ');
    std::string last(8, ' ');
    const tutti_piece_t pieces[] = {{memory.get(), text.data(), 4},
                                    {memory.get() + 4, memory.get(), 4},
                                    {nullptr, nullptr, 0},
                                    {middle.data(), memory.get(), 8},
                                    {last.data(), middle.data(), 8}};
    ASSERT_OK(tutti_copy(pieces, std::size(pieces)));
    EXPECT_EQ(last, "in oin o");
    EXPECT_EQ(tutti_memory_of(memory.get()), TUTTI_MEMORY_CUDA);
    EXPECT_EQ(tutti_memory_of(text.data()), TUTTI_MEMORY_HOST);
    const tutti_piece_t bad[] = {{last.data(), text.data(), 8}, {nullptr, text.data(), 1}};
    EXPECT_ERROR(tutti_copy(bad, 2), TUTTI_ERROR_ARGUMENT, "piece 1 has a null address");
    EXPECT_EQ(last, "in oin o");
  });
}

TEST_F(DeviceResults, AMixedTeamTakesHostAndDeviceBuffersInOneCall) {
  on_devices(3, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    for (const int on_host : {0b111, 0b001, 0b110, 0b000}) {
      for (const tutti_collective_t collective : {TUTTI_ALLGATHER, TUTTI_BCAST}) {
        TestCase problem({collective, 1001}, rank.rank, rank.size,
                         contains(on_host, rank.rank) ? host_memory() : device_memory());
        const RequestPtr request = prepare(team, problem.call());
        ASSERT_OK(tutti_start(request.get(), kNoStream));
        ASSERT_OK(tutti_wait(request.get()));
        EXPECT_TRUE(problem.solved());
        EXPECT_THAT(tutti_team_last_choice(team.get()),
                    testing::StartsWith(on_host == 0b111 ? "shm/"
                                        : on_host == 0   ? "cuda/"
                                                         : "cuda/bounce"));
      }
    }
    EXPECT_ERROR(tutti_barrier(team.get(), new_stream()->handle()), TUTTI_ERROR_ARGUMENT,
                 "takes no stream");
  });
}

}  // namespace
}  // namespace tutti::test
