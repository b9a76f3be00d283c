// Bad input gets a status and a sentence that names it, and harms neither buffers nor the team.
#include <cmath>

#include "tests/harness/environment.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

constexpr int64_t kOneAndMinusOne[] = {1, -1};
constexpr int64_t kOnes[] = {1, 1};
constexpr int64_t kFar[] = {0, INT64_MAX};

template <class Subject>
struct Fault {
  const char* words;
  void (*make)(Subject&);
};

using Call = tutti_call_t;

void make_uneven(Call& call, const int64_t* counts, const int64_t* displacements) {
  call.collective = TUTTI_ALLGATHERV;
  call.output.counts = counts;
  call.output.displacements = displacements;
}

// Each spoils an allgather of 4 int32 on 2 ranks.
const Fault<Call> kCallFaults[] = {
    {"allgather: input.data is null", [](Call& c) { c.input.data = nullptr; }},
    {"output.data is null", [](Call& c) { c.output.data = nullptr; }},
    {"input.type is unknown .99.", [](Call& c) { c.input.type = tutti_type_t(99); }},
    {"output.type is unknown .-1.", [](Call& c) { c.output.type = tutti_type_t(-1); }},
    {"int32 but output.type is float32", [](Call& c) { c.output.type = TUTTI_FLOAT32; }},
    {"input.count overflows", [](Call& c) { c.input.count = INT64_MAX; }},
    {"output.count overflows", [](Call& c) { c.output.count = int64_t{1} << 62; }},
    {"input.count is negative", [](Call& c) { c.input.count = -1; }},
    {"4 elements in input and 2 in output", [](Call& c) { c.output.count = 4; }},
    {"multiple of the 2 ranks", [](Call& c) { c.output.count = 7; }},
    {"flags has unknown bits .0x40.", [](Call& c) { c.flags = 64; }},
    {"collective is unknown .16.", [](Call& c) { c.collective = tutti_collective_t(16); }},
    {"memory is unknown", [](Call& c) { c.input.memory = tutti_memory_t(9); }},
    {"timeout is -2", [](Call& c) { c.timeout = -2; }},
    {"timeout is nan", [](Call& c) { c.timeout = NAN; }},
    {"struct_size is 0.*tutti_call_of", [](Call& c) { c.struct_size = 0; }},
    {"overlap", [](Call& c) { c.input.data = static_cast<char*>(c.output.data) + 4; }},
    {"both TUTTI_IN_PLACE", [](Call& c) { c.input.data = c.output.data = kInPlace; }},
    {"output.data cannot be TUTTI_IN_PLACE", [](Call& c) { c.output.data = kInPlace; }},
    {"no counts or displacements", [](Call& c) { c.output.counts = kOnes; }},
    {"output.counts is null", [](Call& c) { make_uneven(c, nullptr, nullptr); }},
    {"output.counts is negative", [](Call& c) { make_uneven(c, kOneAndMinusOne, nullptr); }},
    {"displacements is negative", [](Call& c) { make_uneven(c, kOnes, kOneAndMinusOne); }},
    {"displacements overflows", [](Call& c) { make_uneven(c, kOnes, kFar); }},
    {"root is 2", [](Call& c) { c.collective = TUTTI_GATHER, c.root = 2; }},
    {"op is unknown",
     [](Call& c) { c.collective = TUTTI_ALLREDUCE, c.output.count = 4, c.op = tutti_op_t(50); }},
    {"int32 has no op scaled_sum",
     [](Call& c) { c.collective = TUTTI_ALLREDUCE, c.output.count = 4, c.op = TUTTI_SCALED_SUM; }},
};

TEST(BadInput, ACallIsRefusedByNameAndTheTeamGoesOn) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({.count = 4, .type = TUTTI_INT32}, rank.rank, rank.size);
    for (const auto& [words, make] : kCallFaults) {
      if (rank.rank == 1) break;
      tutti_call_t call = problem.call();
      make(call);
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT, words) << words;
      tutti_request_t* request = nullptr;
      EXPECT_EQ(tutti_prepare(team.get(), &call, 1, &request), TUTTI_ERROR_ARGUMENT);
    }
    EXPECT_ERROR(tutti_allgather(team.get(), kInPlace, problem.call().output.data, INT64_MAX,
                                 TUTTI_UINT8, kNoStream),
                 TUTTI_ERROR_ARGUMENT, "count overflows");
    EXPECT_TRUE(problem.untouched());
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    EXPECT_TRUE(problem.solved());
  });
}

using Options = tutti_team_options_t;
const tutti_id_t kBlankId{};

const Fault<Options> kOptionFaults[] = {
    {"flags has unknown bits .0x100.", [](Options& o) { o.flags = 256; }},
    {"struct_size is 8", [](Options& o) { o.struct_size = 8; }},
    {"options.device is -7", [](Options& o) { o.device = -7; }},
    {"options.max_sms is -1", [](Options& o) { o.max_sms = -1; }},
    {"timeout is -3", [](Options& o) { o.timeout = -3; }},
    {"options.rank is 1, and the team has ranks 0 to 0", [](Options& o) { o.rank = 1; }},
    {"options.size is 5000, and a team has 1 to 1024", [](Options& o) { o.size = 5000; }},
    {"not made by tutti_id_create", [](Options& o) { o.id = &kBlankId; }},
    {"need an id, a bootstrap or a parent", [](Options& o) { o.id = nullptr; }},
};

TEST(BadInput, TeamOptionsAreRefusedByName) {
  on_threads(1, [](Rank& rank) {
    tutti_team_t* team = nullptr;
    for (const auto& [words, make] : kOptionFaults) {
      tutti_team_options_t options = rank.options();
      make(options);
      EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_ARGUMENT, words) << words;
      EXPECT_EQ(team, nullptr);
    }
  });
}

TEST(BadInput, NullHandlesAreRefused) {
  EXPECT_ERROR(tutti_barrier(nullptr, kNoStream), TUTTI_ERROR_ARGUMENT, "team is null");
  EXPECT_ERROR(tutti_team_create(nullptr, nullptr), TUTTI_ERROR_ARGUMENT, "team is null");
  EXPECT_ERROR(tutti_wait(nullptr), TUTTI_ERROR_ARGUMENT, "request is null");
  EXPECT_ERROR(tutti_report(nullptr, nullptr), TUTTI_ERROR_ARGUMENT, "text is null");
  EXPECT_OK(tutti_team_destroy(nullptr));
  EXPECT_EQ(tutti_team_rank(nullptr), -1);
  EXPECT_EQ(tutti_type_name(tutti_type_t(14)), nullptr);
  EXPECT_STREQ(tutti_memory_name(TUTTI_MEMORY_CUDA_MANAGED), "cuda_managed");
  EXPECT_EQ(tutti_memory_name(tutti_memory_t(4)), nullptr);
  EXPECT_EQ(tutti_type_size(tutti_type_t(-1)), 0);
}

TEST(BadInput, AStructFromALaterReleaseWorksUntilItUsesSomethingNew) {
  on_threads(1, [](Rank& rank) {
    const TeamPtr team = rank.team();
    struct {
      tutti_call_t call = tutti_call_of(TUTTI_BARRIER);
      uint64_t newer = 0;
    } later;
    later.call.struct_size = sizeof later;
    EXPECT_OK(tutti_call(team.get(), &later.call, kNoStream));
    later.newer = 1;
    EXPECT_ERROR(tutti_call(team.get(), &later.call, kNoStream), TUTTI_ERROR_UNSUPPORTED,
                 "fields that Tutti");
  });
}

TEST(BadInput, ABadVariableIsRefusedByName) {
  const std::vector<std::array<const char*, 3>> faults = {
      {"TUTTI_TL_CUDA_TUNE", "algather:inf",
       "TUTTI_TL_CUDA_TUNE.*\"algather\" at column 1.*allgather"},
      {"TUTTI_TLS", "shn", "TUTTI_TLS.*shn"},
      {"TUTTI_TIMEOUT", "soon", "TUTTI_TIMEOUT: \"soon\" is not a time"},
      {"TUTTI_TIMEOUT", "-5", "TUTTI_TIMEOUT"},
      {"TUTTI_TIMEOUT", "1,5", "TUTTI_TIMEOUT"},
      {"TUTTI_STATS", "maybe", "TUTTI_STATS: \"maybe\" is not 1 or 0"},
      {"TUTTI_MAX_SMS", "9999", "TUTTI_MAX_SMS.*0 to 1024"},
      {"TUTTI_PORT", "http", "TUTTI_PORT.*0 to 65535"},
      {"UCC_LOG_LEVEL", "loud", "UCC_LOG_LEVEL"},
      {"TUTTI_TOPOLOGY_FILE", "/no/such/file", "/no/such/file"},
      {"PMI_SIZE", "4", "PMI_SIZE is 4.*tutti_run"},
      {"WORLD_SIZE", "two", "WORLD_SIZE: \"two\""},
  };
  for (const auto& [name, value, words] : faults) {
    const ScopedVariable variable(name, value);
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(nullptr, &team), TUTTI_ERROR_SETTING, words) << name;
  }
}

}  // namespace
}  // namespace tutti::test
