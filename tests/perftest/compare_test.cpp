#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "compare/table.h"
#include "tests/perftest/launch.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
namespace compare = perftest::compare;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

// By mode, from the first on.
compare::Result result_of(const std::vector<double>& times, const std::string& fault = "") {
  compare::Result result{.fault = fault};
  for (size_t i = 0; i < times.size(); ++i) {
    result.figures[static_cast<compare::Mode>(i)] = {{"time", times[i]}};
  }
  return result;
}

TEST(CompareTable, DividesAPeersTimesByBothOfTuttisRowsAndLeavesOutWrongOnes) {
  const compare::BackendEntry ours{.name = "ours", .role = compare::Role::ours};
  const compare::BackendEntry triggered{
      .name = "ours", .role = compare::Role::ours, .triggered = true};
  const compare::BackendEntry peer{.name = "peer"};
  const perftest::Collective& allgather = perftest::kCollectives[TUTTI_ALLGATHER];
  compare::Table table(2, {compare::Mode::stream});
  const auto row = [&](const compare::BackendEntry& who, int64_t count,
                       const compare::Result& result) {
    return words_of(table.row(who, {.collective = &allgather, .count = count}, result, ""));
  };
  for (const int64_t count : {1, 2, 3}) {
    row(ours, count, result_of({10, 4, 2}));
    row(triggered, count, result_of({20}));
  }
  EXPECT_EQ(table.summary(ours, allgather), "");
  EXPECT_EQ(row(peer, 1, result_of({20, 2})),
            words_of("peer allgather 4  20.00 2.00 -  2.00 1.00 0.50 -  ok"));
  row(peer, 2, result_of({80, 32}));
  EXPECT_EQ(row(peer, 3, result_of({1, 1}, "a fault")),
            words_of("peer allgather 12  1.00 1.00 -  - - - -  WRONG"));
  EXPECT_EQ(words_of(table.summary(peer, allgather)),
            words_of("peer allgather least   - - -  2.00 1.00 0.50 - "
                     "peer allgather geomean - - -  4.00 2.00 2.00 -"));
  EXPECT_EQ(table.summary(peer, allgather), "");
}

TEST(CompareTable, HasTheColumnsOfThePairsAndOfThePaceOnlyWhereTheyRan) {
  using compare::Mode;
  compare::Table table(2, {Mode::beside, Mode::paced});
  const auto row = [&](const compare::BackendEntry& who, double time, double p99) {
    const compare::Result result{
        .figures = {{Mode::beside, {{"time", 10 * time}, {"slowdown", 1.5}}},
                    {Mode::paced, {{"time", time}, {"time_p99", p99}, {"time_max", 99}}}},
        .notes = {"a note"}};
    return words_of(table.row(who, {.count = 1}, result, ""));
  };
  EXPECT_THAT(table.heading(), testing::ContainsRegex("bytes +beside +slowdown +p50 +p99 +max "
                                                      "+beside +p50 +p99 +trig-p50 +trig-p99 "));
  row({.name = "ours", .role = compare::Role::ours}, 2, 10);
  row({.name = "ours", .role = compare::Role::ours, .triggered = true}, 4, 60);
  EXPECT_EQ(row({.name = "peer"}, 8, 30),
            words_of("peer allreduce 4  80.00 1.50 8.00 30.00 99.00  4.00 4.00 3.00 2.00 0.50  ok "
                     "# a note"));
}

TEST(Compare, TimesTuttiAndNamesThePeersThatCannotRun) {
  const Outcome outcome =
      launch(3, "tutti_compare", "-m host -c allreduce,allgather --sizes 1K,16 --peers nccl,mpi");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto rows = rows_of(outcome, "tutti");
  EXPECT_THAT(column(rows, 1), ElementsAre("allgather", "allgather", "allreduce", "allreduce"));
  EXPECT_THAT(column(rows, 2), ElementsAre("16", "1024", "16", "1024"));
  EXPECT_THAT(column(rows, -2), Each("ok"));
  EXPECT_THAT(column(rows, -1), Each(StartsWith("shm/")));
  EXPECT_EQ(occurrences(outcome.out, "# nccl is skipped: it needs a GPU"), 1);
  EXPECT_THAT(outcome.out, testing::ContainsRegex("# mpi is skipped: [^\n]*Open MPI's mpi"));
  EXPECT_THAT(rows_of(outcome, "ucc"), IsEmpty());
}

TEST(Compare, RoundsBlocksUpToWholeElementsAndPrintsTheRealSize) {
  const Outcome outcome =
      launch(3, "tutti_compare",
             "-m host -d bfloat16 -c alltoall,barrier,bcast --sizes 2,4,16 --peers nccl");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, StartsWith("# 3 ranks, bfloat16, host memory"));
  const auto rows = rows_of(outcome, "tutti");
  EXPECT_EQ(column(rows, 1), words_of("alltoall alltoall barrier bcast bcast bcast"));
  EXPECT_EQ(column(rows, 2), words_of("6 18 0 2 4 16"));
  EXPECT_THAT(column(rows, -2), Each("ok"));
}

// NCCL rounds after each addition. Every whole number up to 256 is a bfloat16.
TEST(Compare, BfloatSumsAreExactInAnyOrder) {
  for (const int32_t ranks : {2, 3, 8, 72}) {
    const perftest::Pattern pattern{TUTTI_BFLOAT16, TUTTI_SUM, ranks, 1};
    std::vector<float> magnitudes(perftest::Pattern::kPeriod);
    for (int32_t rank = 0; rank < ranks; ++rank) {
      const std::vector<std::byte> tile = pattern.tile({rank, 0}, perftest::Pattern::kPeriod);
      for (size_t i = 0; i < magnitudes.size(); ++i) {
        uint16_t bits = 0;
        std::memcpy(&bits, &tile[i * sizeof bits], sizeof bits);
        const auto value = std::bit_cast<float>(uint32_t{bits} << 16);
        ASSERT_EQ(value, std::trunc(value));
        magnitudes[i] += std::abs(value);
      }
    }
    EXPECT_LE(std::ranges::max(magnitudes), 256) << ranks;
    EXPECT_GT(std::ranges::max(magnitudes), 100) << ranks;
  }
}

TEST(Compare, KeepsUccsSettingsFromTuttiAndGivesThemToThePeers) {
  const Outcome outcome = launch(2, "faulty_compare", "-m host --sizes 16 --peers nccl",
                                 {{"FAULT", "ucc-settings"}, {"UCC_TLS", "ucp"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("# the peers' settings:[^\n]* UCC_TLS=ucp"));
}

TEST(Compare, NamesAWrongResultOfTheTimedCalls) {
  const Outcome outcome =
      launch(2, "faulty_compare", "-m host --sizes 16,32K --peers nccl", {{"FAULT", "flip-later"}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(rows_of(outcome, "tutti"), -2), ElementsAre("ok", "WRONG"));
  EXPECT_THAT(outcome.out,
              HasSubstr("wrong result from tutti, in blocking mode: rank 1: element 16383"));
}

TEST(Compare, TakesTurnsWithTwoSetsOfHostBuffersAndChecksBoth) {
  const std::string flags = "-m host --sizes 32K --peers writer";
  const Outcome fresh = launch(2, "faulty_compare", flags, {{"FAULT", "idle-on-other-buffers"}});
  EXPECT_EQ(fresh.status, 1);
  EXPECT_THAT(fresh.out, HasSubstr("(it was never written)"));
  EXPECT_THAT(column(rows_of(fresh, "writer"), 2), ElementsAre("32768"));

  const Outcome same =
      launch(2, "faulty_compare", flags + " --same-input", {{"FAULT", "idle-on-other-buffers"}});
  EXPECT_EQ(same.status, 0) << same.out;
  EXPECT_THAT(rows_of(same, "writer"), IsEmpty());
}

TEST(Compare, JudgesFreshInputsOnlyAgainstFreshOnes) {
  const ScratchFolder folder;
  const std::string file = folder.path() + "/same.json";
  // The paced row has a partner either way, which must not hide that the other has none.
  const std::string flags =
      "-m host --sizes 16 --peers nccl --modes blocking,paced --gap 10us --calls 5";
  ASSERT_EQ(launch(2, "tutti_compare", flags + " --same-input --json " + file).status, 0);
  EXPECT_THAT(contents_of(file), testing::Not(HasSubstr(R"("input")"))) << "as the first release's";
  const std::string judged = flags + " --tolerance 1e9 --baseline " + file;
  EXPECT_EQ(launch(2, "tutti_compare", judged + " --same-input").status, 0);
  const Outcome fresh = launch(2, "tutti_compare", judged);
  EXPECT_EQ(fresh.status, 2);
  EXPECT_THAT(fresh.out, testing::AllOf(HasSubstr("noise: 0 of 1 ratios"),
                                        HasSubstr("Add or drop --same-input")));
}

TEST(Compare, ChecksFusedCallsOfWholeRows) {
  for (const std::string type : {"float16", "bfloat16", "float32"}) {
    const Outcome outcome = launch(3, "tutti_compare",
                                   "-m host --peers nccl --row-length 24 --sizes 4,16K -d " + type +
                                       " -c allreduce_fp8,reduce_scatter_norm");
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    const auto rows = rows_of(outcome, "tutti");
    EXPECT_EQ(column(rows, 2),
              words_of(type == "float32" ? "96 16416 288 16416" : "48 16416 144 16416"));
    EXPECT_THAT(column(rows, -2), Each("ok"));
  }
}

TEST(Compare, NamesWhatAFusedCallGotWrong) {
  const std::array<const char*, 3> cases[] = {
      {"allreduce_norm", "flip-high", "element 8191 of the norm's output is"},
      {"allreduce_fp8", "flip-high", "element 8191 of the norm's output is"},
      {"allreduce_fp8", "overrun", "the bytes after the norm's output were overwritten"},
      {"allreduce_norm", "flip-residual", "element 0 of the new residual is"},
  };
  for (const auto& [call, fault, sentence] : cases) {
    const Outcome outcome =
        launch(2, "faulty_compare", std::string("-m host --sizes 32K --peers nccl -c ") + call,
               {{"FAULT", fault}});
    EXPECT_EQ(outcome.status, 1) << fault;
    EXPECT_THAT(outcome.out, HasSubstr(sentence));
  }
}

TEST(Compare, PacesItsCallsAndChecksThem) {
  const Outcome outcome =
      launch(2, "faulty_compare", "-m host --sizes 16,32K --peers nccl --gap 50us --calls 4",
             {{"FAULT", "flip-later"}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("# pace: 50 us gaps, slept\n"));
  EXPECT_THAT(column(rows_of(outcome, "tutti"), -2), ElementsAre("ok", "WRONG"));
  EXPECT_EQ(occurrences(outcome.out, "the slowest 1 of 4 calls"), 2);
  EXPECT_THAT(outcome.out, HasSubstr("wrong result from tutti, in paced mode"));
}

TEST(Compare, RefusesBadFlagsByNameAndOnce) {
  const std::map<std::string, std::string> refusals{
      {"--peers nccl,gloo", "\"gloo\" is not supported"},
      {"-c scan", "\"scan\" is not supported; choose from allgather, allgatherv"},
      {"-d int8", "\"int8\" is not supported; choose from float16, bfloat16"},
      {"--sizes 12 -d float64", "12 bytes are not a whole number of float64 elements"},
      {"--sizes 16,18", "18 bytes are not a whole number of float32 elements"},
      {"--sizes 16,", "expected a whole number"},
      {"--sizes 8000000000G", "overflows"},
      {"--modes beside", "the matmul takes float32 in GPU memory"},
      {"--modes graph", "host memory has only the blocking and paced modes"},
      {"--modes paced", "--modes paced needs --gap or --rate"},
      {"--modes blocking --gap 1ms", "for the paced mode, which --modes leaves out"},
      {"-c allreduce_norm -d int32", "allreduce_norm: a fused call takes float16, bfloat16 or"},
      {"-c allreduce_fp8 --through-mpi", "a fused call goes neither through MPI"},
      {"--row-length 4100", "must be a multiple of 8"},
      {"--row-length 32K", "must be at most 16384"},
      {"--registered", "--registered is for GPU memory"},
      {"--calls 5", "--calls needs --gap or --rate"},
  };
  for (const auto& [flags, sentence] : refusals) {
    const Outcome outcome = launch(2, "tutti_compare", "-m host " + flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_EQ(occurrences(outcome.err, sentence), 1) << outcome.err;
  }
}

// A copy of the script beside the binaries, as in a bundle, with an MPS daemon that only logs.
class CompareScript : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(COMPARE_SCRIPT)) GTEST_SKIP() << "the source tree is not here";
    std::string name = fs::temp_directory_path() / "tutti-compare-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root_ = name;
    fs::create_directory(root_ / "scripts");
    fs::copy_file(COMPARE_SCRIPT, root_ / "scripts/compare");
    fs::create_directory_symlink(own_binary().parent_path(), root_ / "bin");
    const fs::path daemon = root_ / "nvidia-cuda-mps-control";
    std::ofstream(daemon) << "#!/bin/sh\necho \"mps ${1:-$(cat)} $CUDA_MPS_PIPE_DIRECTORY\"\n";
    fs::permissions(daemon, fs::perms::owner_all);
  }
  void TearDown() override {
    if (!root_.empty()) fs::remove_all(root_);
  }

  Outcome script(const std::string& flags, Words command = {}) const {
    command.push_back(root_ / "scripts/compare");
    for (const std::string& word : words_of(flags)) command.push_back(word);
    return run(command, {{"PATH", root_.string() + ":" + std::getenv("PATH")},
                         {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                         {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}});
  }

  const fs::path& root() const { return root_; }

 private:
  fs::path root_;
};

TEST_F(CompareScript, RunsOnceForEachTeamSizeWithFilesOfItsOwn) {
  const std::string run = root() / "run";
  const Outcome outcome =
      script("-n 1,3 --host --launcher tutti_run --sizes 16 --peers nccl --json " + run +
             ".json --csv=" + run);
  for (const char* file : {"run-1.json", "run-3.json", "run-1", "run-3"}) {
    EXPECT_TRUE(fs::exists(root() / file)) << file;
  }
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(column(rows_of(outcome, "tutti"), -1),
              ElementsAre(StartsWith("self/"), StartsWith("shm/")));
  EXPECT_THAT(rows_of(outcome, "mps"), IsEmpty());
}

TEST_F(CompareScript, QuitsItsOwnMpsDaemonAfterAFailedRun) {
  const Outcome outcome = script("-n 2 --launcher tutti_run --sizes 3");
  EXPECT_EQ(outcome.status, 2);
  const auto orders = rows_of(outcome, "mps");
  ASSERT_THAT(column(orders, 1), ElementsAre("-d", "quit"));
  EXPECT_EQ(orders[0].at(2), orders[1].at(2));
  EXPECT_FALSE(fs::exists(orders[0].at(2)));
}

TEST_F(CompareScript, ComparesWithMpiUnderMpirun) {
  if (run({tool_path("tutti_compare"), "--version"}).out.find(" mpi") == std::string::npos ||
      run({"mpirun", "--version"}).out.find("Open MPI") == std::string::npos) {
    GTEST_SKIP() << "this build or this machine has no Open MPI";
  }
  // mpirun listens on every interface that it sees, and Open MPI leaks.
  const Words isolated{
      "unshare", "-rn", "sh", "-c", "ip link set lo up && ASAN_OPTIONS=detect_leaks=0 exec \"$@\"",
      "sh"};
  if (run(isolated).status != 0) GTEST_SKIP() << "cannot make a network namespace";
  const Outcome outcome = script("-n 2 --host --sizes 16,64,1K --slow-limit 64", isolated);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto rows = rows_of(outcome, "mpi");
  ASSERT_THAT(column(rows, 2), ElementsAre("16", "64", "least", "geomean"));
  EXPECT_EQ(rows[0].back(), "ok");

  if (std::filesystem::exists(tool_path("../lib/openmpi/mca_coll_tutti.so"))) {
    Words counting = isolated;
    counting.insert(counting.end(), {"env", "TUTTI_STATS=1"});
    const Outcome through =
        script("-n 2 --host --through-mpi --peers mpi --sizes 64 -c bcast", counting);
    EXPECT_EQ(through.status, 0) << through.err;
    EXPECT_EQ(occurrences(through.err, "bcast "), 1) << through.err;
  }

  std::string all;
  for (const auto& each : perftest::kCollectives)
    all += (all.empty() ? "" : ",") + std::string(each.name);
  const Outcome floats = script("-n 3 --host --peers mpi --sizes 64 -c " + all, isolated);
  EXPECT_EQ(floats.status, 0) << floats.err;
  EXPECT_EQ(std::ranges::count(column(rows_of(floats, "mpi"), -1), "ok"), 15);

  const Outcome halves =
      script("-n 2 --host --peers mpi --sizes 64 -c reduce -d bfloat16", isolated);
  EXPECT_EQ(halves.status, 0) << halves.err;
  EXPECT_EQ(occurrences(halves.out, "# mpi is skipped for reduce: it has no bfloat16"), 1);
  EXPECT_THAT(rows_of(halves, "mpi"), IsEmpty());
}

}  // namespace
}  // namespace tutti::test
