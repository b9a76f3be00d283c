// The drop-in, called in the ways of PyTorch's ProcessGroupUCC and of Open MPI's coll/ucc. As
// tests/device, it is linked with the model and with CUDA.
#include <ucc/api/ucc.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "contrib/ucc/internal.h"
#include "support/vocabulary.h"
#include "tests/device/device.h"
#include "tests/harness/environment.h"
#include "tests/harness/mail.h"

#define ASSERT_UCC(call) ASSERT_EQ((call), UCC_OK)

namespace tutti::test {
namespace {

using DropIn = DeviceTest;

// Callers do not zero their structs.
template <class Struct>
Struct with_mask(uint64_t mask) {
  Struct garbage;
  std::memset(&garbage, 0x5a, sizeof garbage);
  garbage.mask = mask;
  return garbage;
}

// A library, a context and a team. Its out-of-band allgather goes by a team of Tutti's.
class Client {
 public:
  Client(Rank& rank, const char* prefix) : helper_(rank.team()) {
    ucc_lib_config_h config = nullptr;
    ucc_context_config_h context_config = nullptr;
    auto wishes = with_mask<ucc_lib_params_t>(UCC_LIB_PARAM_FIELD_THREAD_MODE);
    wishes.thread_mode = UCC_THREAD_MULTIPLE;
    EXPECT_EQ(ucc_lib_config_read(prefix, nullptr, &config), UCC_OK);
    EXPECT_EQ(ucc_lib_config_modify(config, "CLS", "basic"), UCC_OK);
    EXPECT_EQ(ucc_init(&wishes, config, &lib_), UCC_OK);
    ucc_lib_config_release(config);
    EXPECT_EQ(ucc_context_config_read(lib_, nullptr, &context_config), UCC_OK);
    EXPECT_EQ(ucc_context_config_modify(context_config, nullptr, "ESTIMATED_NUM_EPS", "3"), UCC_OK);

    auto params = with_mask<ucc_context_params_t>(UCC_CONTEXT_PARAM_FIELD_OOB);
    params.oob = {[](void* mine, void* all, size_t bytes, void* helper, void** /*request*/) {
                    return tutti_allgather(static_cast<tutti_team_t*>(helper), mine, all, bytes,
                                           TUTTI_UINT8, kNoStream) == TUTTI_OK
                               ? UCC_OK
                               : UCC_ERR_NO_MESSAGE;
                  },
                  [](void* /*request*/) { return UCC_OK; },
                  [](void* /*request*/) { return UCC_OK; },
                  helper_.get(),
                  static_cast<uint32_t>(rank.size),
                  static_cast<uint32_t>(rank.rank)};
    EXPECT_EQ(ucc_context_create(lib_, &params, context_config, &context), UCC_OK);
    ucc_context_config_release(context_config);

    const bool has_map = std::string_view(prefix) == "OMPI";
    auto members = with_mask<ucc_team_params_t>(has_map ? UCC_TEAM_PARAM_FIELD_EP_MAP
                                                        : UCC_TEAM_PARAM_FIELD_OOB);
    if (has_map) members.ep_map = {UCC_EP_MAP_FULL, params.oob.n_oob_eps};
    if (!has_map) members.oob = params.oob;
    team = form(members);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() {
    ucc_team_destroy(team);
    if (engine_) ucc_ee_destroy(engine_);
    ucc_context_destroy(context);
    ucc_finalize(lib_);
  }

  ucc_team_h form(const ucc_team_params_t& members) {
    ucc_team_h made = nullptr;
    ucc_status_t status = ucc_team_create_post(&context, 1, &members, &made);
    if (status == UCC_OK) {
      while ((status = ucc_team_create_test(made)) == UCC_INPROGRESS) std::this_thread::yield();
    }
    if (status != UCC_OK) throw std::runtime_error(ucc_status_string(status));
    return made;
  }

  ucc_status_t wait(ucc_coll_req_h request) const {
    while (ucc_collective_test(request) > 0) {
      ucc_context_progress(context);
      std::this_thread::yield();
    }
    const ucc_status_t status = ucc_collective_test(request);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    return status;
  }

  ucc_status_t run(ucc_coll_args_t args, const Stream* stream = nullptr) {
    ucc_coll_req_h request = nullptr;
    const ucc_status_t status = ucc_collective_init(&args, &request, team);
    if (status != UCC_OK) return status;
    stream ? trigger(request, *stream) : void(ucc_collective_post(request));
    return wait(request);
  }

  ucc_context_h context = nullptr;
  ucc_team_h team = nullptr;

 private:
  // The event of the post has to be there at once.
  void trigger(ucc_coll_req_h request, const Stream& stream) {
    const ucc_ee_params_t params{UCC_EE_CUDA_STREAM, stream.handle(), sizeof(void*)};
    if (!engine_) ASSERT_UCC(ucc_ee_create(team, &params, &engine_));
    ucc_ev_t computed{UCC_EVENT_COMPUTE_COMPLETE, nullptr, 0, request};
    ucc_ev_t* posted = nullptr;
    ASSERT_UCC(ucc_collective_triggered_post(engine_, &computed));
    ASSERT_UCC(ucc_ee_get_event(engine_, &posted));
    EXPECT_EQ(posted->ev_type, UCC_EVENT_COLLECTIVE_POST);
    EXPECT_EQ(posted->req, request);
    ASSERT_UCC(ucc_ee_ack_event(engine_, posted));
    EXPECT_EQ(ucc_ee_get_event(engine_, &posted), UCC_ERR_NOT_FOUND);
  }

  TeamPtr helper_;
  ucc_lib_h lib_ = nullptr;
  ucc_ee_h engine_ = nullptr;
};

// The reference's call as PyTorch would put it: an uneven side is null, with addresses for
// displacements, and a side that this rank does not use is garbage.
struct Arguments {
  Arguments(const Spec& spec, const tutti_call_t& call, const Rank& rank,
            ucc_memory_type_t memory) {
    const auto is = [&](auto... kinds) { return contains(set_of(kinds...), spec.collective); };
    // UCC has two more, after bcast.
    args.coll_type = static_cast<ucc_coll_type_t>(
        1 << (spec.collective + (spec.collective > TUTTI_BCAST ? 2 : 0)));
    args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                 (spec.in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0);
    if (contains(kReductions, spec.collective)) args.op = UCC_OP_MAX;
    const bool scatters = is(TUTTI_SCATTER, TUTTI_SCATTERV);
    const bool gathers = is(TUTTI_GATHER, TUTTI_GATHERV, TUTTI_REDUCE);
    if (scatters || gathers || is(TUTTI_BCAST)) args.root = spec.root;
    const bool is_away = (scatters || gathers) && rank.rank != spec.root;
    const auto fill = [&](auto& side, const tutti_buffer_t& buffer,
                          std::vector<uint64_t>& numbers) {
      side.info = {buffer.data, static_cast<uint64_t>(buffer.count), UCC_DT_INT32, memory};
      if (!buffer.counts) return;
      numbers.assign(buffer.counts, buffer.counts + rank.size);
      for (int i = 0; i < rank.size; ++i)
        numbers.push_back(reinterpret_cast<uintptr_t>(buffer.data) / sizeof(int) +
                          buffer.displacements[i]);
      side.info_v = {nullptr, numbers.data(), numbers.data() + rank.size, UCC_DT_INT32, memory};
    };
    if (is(TUTTI_BCAST)) {
      fill(args.src, call.output, numbers[0]);
    } else if (is(TUTTI_REDUCE_SCATTER) && spec.in_place) {
      fill(args.dst, call.input, numbers[1]);
    } else if (!is(TUTTI_BARRIER)) {
      if (scatters ? !is_away : is_away || !spec.in_place) fill(args.src, call.input, numbers[0]);
      if (scatters ? is_away || !spec.in_place : !is_away) fill(args.dst, call.output, numbers[1]);
    }
  }

  ucc_coll_args_t args = with_mask<ucc_coll_args_t>(UCC_COLL_ARGS_FIELD_FLAGS);
  std::vector<uint64_t> numbers[2];
};

ucc_coll_args_t sum_of(int& value) {
  auto args = with_mask<ucc_coll_args_t>(UCC_COLL_ARGS_FIELD_FLAGS);
  args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
  args.coll_type = UCC_COLL_TYPE_ALLREDUCE;
  args.op = UCC_OP_SUM;
  args.dst.info = {&value, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
  return args;
}

TEST_F(DropIn, EveryCollectiveIsRightFromTheHostAndOnAStream) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    Client client(rank, "TORCH");
    for (size_t each = 0; each < 4 * kCollectiveCount; ++each) {
      const auto collective = static_cast<tutti_collective_t>(each / 4);
      if (collective == TUTTI_REDUCE_SCATTERV) continue;
      const bool on_device = each % 4 >= 2;
      const Spec spec{collective, 1001, TUTTI_INT32,
                      TUTTI_MAX,  1,    each % 2 == 0 || collective == TUTTI_BCAST};
      const TestCase problem(spec, rank.rank, rank.size,
                             on_device ? device_memory() : host_memory());
      const Arguments given(spec, problem.call(), rank,
                            on_device ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST);
      ASSERT_UCC(client.run(given.args, on_device ? stream.get() : nullptr)) << name_of(collective);
      EXPECT_TRUE(problem.solved());
    }
  });
}

// The others begin only once the root is done.
TEST_F(DropIn, AShortBcastRunsAheadFromATeamsFirstCallOn) {
  on_devices(3, [](Rank& rank) {
    for (const char* prefix : {"OMPI", "TORCH"}) {
      Client client(rank, prefix);
      const Spec spec{TUTTI_BCAST, 1, TUTTI_INT32, TUTTI_MAX, 0, true};
      const TestCase problem(spec, rank.rank, rank.size);
      const Arguments given(spec, problem.call(), rank, UCC_MEMORY_TYPE_HOST);
      if (rank.rank != 0) rank.meet();
      EXPECT_EQ(client.run(given.args), UCC_OK);
      if (rank.rank == 0) rank.meet();
      EXPECT_TRUE(problem.solved());
    }
  });
}

TEST_F(DropIn, AnUnevenReduceScatterTakesNarrowCountsFromItsDestination) {
  on_devices(2, [](Rank& rank) {
    Client client(rank, "OMPI");
    uint32_t counts[] = {1, 2};
    std::vector<int> input = {1, 2, 3};
    std::vector<int> output(2);
    auto args = with_mask<ucc_coll_args_t>(0);
    args.coll_type = UCC_COLL_TYPE_REDUCE_SCATTERV;
    args.op = UCC_OP_SUM;
    args.src.info = {input.data(), 3, UCC_DT_INT32, UCC_MEMORY_TYPE_UNKNOWN};
    args.dst.info_v = {output.data(), reinterpret_cast<ucc_count_t*>(counts), nullptr, UCC_DT_INT32,
                       UCC_MEMORY_TYPE_UNKNOWN};
    ASSERT_UCC(client.run(args));
    EXPECT_EQ(output, (rank.rank == 0 ? std::vector{2, 0} : std::vector{4, 6}));
  });
}

TEST_F(DropIn, AReduceScatterReadsNoMoreOfALongerSource) {
  on_devices(2, [](Rank& rank) {
    Client client(rank, "TORCH");
    int input[] = {1, 2, 3, 4, 5};
    int sum = 0;
    ucc_coll_args_t args = sum_of(sum);
    args.coll_type = UCC_COLL_TYPE_REDUCE_SCATTER;
    args.flags = 0;
    args.src.info = {input, std::size(input), UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    ASSERT_UCC(client.run(args));
    EXPECT_EQ(sum, 2 + 2 * rank.rank);
  });
}

TEST_F(DropIn, ABcastBetweenTwoRanksIsATaggedMessage) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    const Mail mail({{2, 0, 500, 7}, {0, 1, 9, 65'535}}, rank.rank, device_memory());
    Client client(rank, "TORCH");
    for (const tutti_call_t& call : mail.calls()) {
      const bool sends = call.collective == TUTTI_SEND;
      const tutti_buffer_t& buffer = sends ? call.input : call.output;
      auto args =
          with_mask<ucc_coll_args_t>(UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG);
      args.coll_type = UCC_COLL_TYPE_BCAST;
      args.tag = call.tag;
      args.root = sends ? rank.rank : call.peer;
      args.active_set = {args.root, (call.peer - rank.rank) * (sends ? 1 : -1), 2};
      args.src.info = {buffer.data, static_cast<uint64_t>(buffer.count), UCC_DT_UINT8,
                       UCC_MEMORY_TYPE_CUDA};
      ASSERT_UCC(client.run(args, stream.get()));
    }
    EXPECT_TRUE(mail.delivered());
    rank.meet();
  });
}

// Both halves have the same id, as Open MPI's do.
TEST_F(DropIn, TeamsComeFromMapsAndACallbackMayFinalizeItsRequest) {
  on_devices(4, [](Rank& rank) {
    Client client(rank, "OMPI");
    auto members =
        with_mask<ucc_team_params_t>(UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID);
    members.id = 3;
    members.ep_map = {rank.rank % 2 == 0 ? UCC_EP_MAP_STRIDED : UCC_EP_MAP_CB, 2};
    if (rank.rank % 2 == 0) members.ep_map.strided = {2, -2};
    if (rank.rank % 2 == 1)
      members.ep_map.cb = {[](uint64_t place, void*) { return 2 * place + 1; }};
    for (int round = 0; round < 2; ++round) {
      ucc_team_h half = client.form(members);
      int sum = rank.rank;
      ucc_coll_req_h request = nullptr;
      ucc_coll_args_t args = sum_of(sum);
      args.mask |= UCC_COLL_ARGS_FIELD_CB;
      args.cb = {
          [](void* handle, ucc_status_t status) {
            EXPECT_EQ(status, UCC_OK);
            ucc_collective_finalize(std::exchange(*static_cast<ucc_coll_req_h*>(handle), nullptr));
          },
          static_cast<void*>(&request)};
      ASSERT_UCC(ucc_collective_init_and_post(&args, &request, half));
      while (request) ucc_context_progress(client.context), std::this_thread::yield();
      EXPECT_EQ(sum, rank.rank % 2 == 0 ? 2 : 4);
      ASSERT_UCC(ucc_team_destroy(half));
    }
  });
}

// Open MPI's callback would report success. It has none for a blocking call.
TEST(DropInUnderMpi, AFailedNonBlockingCallEndsTheProcess) {
  const auto body = [](Rank& rank) {
    Client client(rank, "OMPI");
    int value = 1;
    ucc_coll_args_t args = sum_of(value);
    if (rank.rank == 0) {
      args.op = UCC_OP_MAX;
      rank.meet();
      EXPECT_EQ(client.run(args), UCC_ERR_NO_MESSAGE);
      return;
    }
    std::signal(SIGABRT, [](int) { std::raise(SIGKILL); });
    args.mask |= UCC_COLL_ARGS_FIELD_CB;
    args.cb = {[](void* /*data*/, ucc_status_t /*status*/) { _exit(0); }};
    ucc_coll_req_h request = nullptr;
    ASSERT_UCC(ucc_collective_init_and_post(&args, &request, client.team));
    rank.meet();
    client.wait(request);
  };
  on_processes(2, body, 1);
}

TEST_F(DropIn, TeamsFromMapsAreMadeInAnyOrder) {
  on_devices(2, [](Rank& rank) {
    Client client(rank, "OMPI");
    ucc_team_h teams[2] = {};
    for (const int id : {rank.rank, 1 - rank.rank}) {
      auto members =
          with_mask<ucc_team_params_t>(UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID);
      members.ep_map = {UCC_EP_MAP_FULL, 2};
      members.id = 5 + id;
      teams[id] = client.form(members);
    }
    for (ucc_team_h& team : teams) {
      int sum = 1;
      std::swap(client.team, team);
      ASSERT_UCC(client.run(sum_of(sum)));
      EXPECT_EQ(sum, 2);
    }
    for (ucc_team_h team : teams) ucc_team_destroy(team);
  });
}

TEST_F(DropIn, ATeamWithNoCallsIsDestroyedWithoutWaitingForItsPeers) {
  const ScopedVariable timeout("TUTTI_TIMEOUT", "5");
  testing::internal::CaptureStderr();
  on_devices(2, [](Rank& rank) {
    Client client(rank, "OMPI");
    auto members = with_mask<ucc_team_params_t>(UCC_TEAM_PARAM_FIELD_EP_MAP);
    members.ep_map = {UCC_EP_MAP_FULL, 2};
    if (rank.rank == 1) rank.meet();
    for (int made = 0; made < 40; ++made) {
      ASSERT_UCC(ucc_team_destroy(client.form(members)));
      if (rank.rank == 0 && made == 0) rank.meet();
    }
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::Not(testing::HasSubstr("error")));
}

TEST_F(DropIn, UnorderedPostsAreRefusedAndAttributesAnswered) {
  on_devices(1, [](Rank& rank) {
    Client client(rank, "OMPI");
    auto members =
        with_mask<ucc_team_params_t>(UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ORDERING);
    members.ep_map = {UCC_EP_MAP_FULL, 1};
    members.ordering = UCC_COLLECTIVE_POST_UNORDERED;
    ucc_team_h team = nullptr;
    EXPECT_EQ(ucc_team_create_post(&client.context, 1, &members, &team), UCC_ERR_NOT_SUPPORTED);

    auto attributes = with_mask<ucc_context_attr_t>(UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE);
    ASSERT_UCC(ucc_context_get_attr(client.context, &attributes));
    EXPECT_EQ(attributes.global_work_buffer_size, 8);
  });
}

TEST_F(DropIn, ATimeoutEndsACallAndWhatItLacksIsRefused) {
  on_devices(2, [](Rank& rank) {
    Client client(rank, "TORCH");
    int value = 1;
    const auto changed = [&](const std::function<void(ucc_coll_args_t&)>& change) {
      ucc_coll_args_t args = sum_of(value);
      change(args);
      return client.run(args);
    };
    EXPECT_EQ(changed([](auto& args) { args.op = UCC_OP_MAXLOC; }), UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(changed([](auto& args) { args.dst.info.datatype = UCC_DT_FLOAT128; }),
              UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(changed([](auto& args) { args.coll_type = UCC_COLL_TYPE_FANIN; }),
              UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(changed([](auto& args) { args.dst.info.mem_type = UCC_MEMORY_TYPE_ROCM; }),
              UCC_ERR_NOT_SUPPORTED);
    const auto one_sided = [&](ucc_coll_args_t& args) {
      static uint64_t zeros[2] = {};
      args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
      args.mask |= UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
      args.flags = UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS;
      args.src.info_v =
          args.dst.info_v = {&value, zeros, zeros, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    };
    EXPECT_EQ(changed(one_sided), UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(changed([](auto& args) { args.dst.info.count = UINT64_MAX; }), UCC_ERR_INVALID_PARAM);
    ASSERT_UCC(client.run(sum_of(value)));
    rank.meet();
    const auto hurry = [](ucc_coll_args_t& args) {
      args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
      args.timeout = 0.1;
    };
    if (rank.rank == 0) EXPECT_EQ(changed(hurry), UCC_ERR_TIMED_OUT);
    rank.meet();
  });
}

// As ucc_test_mpi does, which also takes the team's size from UCC 1.8's own struct.
TEST_F(DropIn, ItsToolsGetMemoryAndTheSizeOfATeam) {
  on_devices(2, [](Rank& rank) {
    Client client(rank, "");
    EXPECT_EQ(reinterpret_cast<const uint32_t*>(client.team)[90], 2);
    EXPECT_EQ(ucc_mc_available(UCC_MEMORY_TYPE_ROCM), UCC_ERR_NOT_FOUND);
    for (const ucc_memory_type_t type : {UCC_MEMORY_TYPE_HOST, UCC_MEMORY_TYPE_CUDA}) {
      ucc::Allocation* memory = nullptr;
      int sum = 0;
      ASSERT_UCC(ucc_mc_available(type));
      ASSERT_UCC(ucc_mc_alloc(&memory, sizeof sum, type));
      ASSERT_UCC(ucc_mc_memset(memory->data, 1 + rank.rank, sizeof sum, type));
      ucc_coll_args_t args = sum_of(sum);
      args.dst.info = {memory->data, 1, UCC_DT_INT32, memory->type};
      ASSERT_UCC(client.run(args));
      ASSERT_UCC(ucc_mc_memcpy(&sum, memory->data, sizeof sum, UCC_MEMORY_TYPE_HOST, type));
      EXPECT_EQ(sum, 0x03030303);
      ASSERT_UCC(ucc_mc_free(memory));
    }
  });
}

TEST_F(DropIn, AVariableWithTheCallersPrefixComesFirst) {
  const ScopedVariable plain("UCC_TLS", "ucp");
  const ScopedVariable prefixed("TORCH_UCC_TLS", "cuda");
  on_devices(2, [](Rank& rank) {
    int value = 1;
    EXPECT_EQ(Client(rank, "TORCH").run(sum_of(value)), UCC_ERR_NOT_SUPPORTED);
    EXPECT_EQ(Client(rank, "OMPI").run(sum_of(value)), UCC_OK);
  });
}

}  // namespace
}  // namespace tutti::test
