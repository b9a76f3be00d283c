#include <gmock/gmock.h>

#include "tests/perftest/launch.h"

namespace tutti::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

bool lacks_gpu(const Outcome& outcome) { return occurrences(outcome.err, "no usable GPU") > 0; }
bool lacks_cublas(const Outcome& outcome) { return occurrences(outcome.err, "libcublas") > 0; }

TEST(GpuPerftest, TheStreamFormsPassTheirChecks) {
  for (const std::string form : {"-T --registered", "-T -p --iteration-mode streaming",
                                 "--iteration-mode graph", "-c sendrecv --iteration-mode graph"}) {
    const Outcome outcome =
        launch(2, "tutti_perftest", "-c allgather -m cuda -b 1 -e 1M -f 1023 -n 20 -w 2 " + form);
    if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
    EXPECT_EQ(outcome.status, 0) << form << "\n" << outcome.err;
    EXPECT_THAT(column(rows_of(outcome), 0), ElementsAre("1", "1023", "1046529"));
    EXPECT_THAT(column(rows_of(outcome), -1), Each(StartsWith("cuda/")));
  }
}

TEST(GpuPerftest, NamesATimedCallThatWroteNothingAndRanksThatShareAGpu) {
  const Outcome outcome =
      launch(2, "faulty_perftest", "-c allgather -m cuda-mng -T -b 4K -e 8K -n 3 -w 1",
             {{"FAULT", "idle-later"}, {"CUDA_VISIBLE_DEVICES", "0"}});
  if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(rows_of(outcome), -1), ElementsAre(HasSubstr("/"), "WRONG"));
  EXPECT_THAT(outcome.err, HasSubstr("in the timed calls: element 0 of the output"));
  EXPECT_THAT(outcome.out, HasSubstr("2 ranks share one GPU"));
  EXPECT_THAT(outcome.out, HasSubstr("not NVLink figures"));
}

TEST(GpuPerftest, ShowsTheClocksBesidePacedCallsButNotUnderAProfiler) {
  const Outcome paced =
      launch(2, "tutti_perftest", "-m cuda -T -n 8 --rate 2k --burst 4 --poisson");
  if (lacks_gpu(paced)) GTEST_SKIP() << paced.err;
  EXPECT_EQ(paced.status, 0) << paced.err;
  EXPECT_THAT(column(rows_of(paced), -1), ElementsAre(StartsWith("cuda/")));
  EXPECT_THAT(paced.out, testing::ContainsRegex("# clocks (steady|moved): SM [1-9]"));

  const Outcome profiled = launch(2, "tutti_perftest", "-m cuda -T --window 2 --profile");
  EXPECT_EQ(profiled.status, 0) << profiled.err;
  EXPECT_EQ(rows_of(profiled).size(), 1U);
  EXPECT_EQ(occurrences(profiled.out, "clocks"), 0);
}

TEST(GpuPerftest, MoreThreadsThanHardwareQueuesOrTheUsualTeamsDoNotHang) {
  for (const std::string form : {"", " -T"}) {
    const Outcome outcome = launch(
        2, "tutti_perftest", "-m cuda -b 4 -e 1M -f 256K -n 40 -w 4 --threads 4 --window 4" + form,
        {{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}, {"TUTTI_TIMEOUT", "10s"}});
    if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
    EXPECT_EQ(outcome.status, 0) << form << "\n" << outcome.err;
    EXPECT_EQ(column(rows_of(outcome), 2), words_of("1 2 3 4 1 2 3 4"));
  }
}

TEST(GpuPerftest, TimesAndChecksACallWithAMatmul) {
  const Outcome outcome =
      launch(2, "faulty_perftest", "--overlap -b 4K -e 8K -n 5", {{"FAULT", "idle-later"}});
  if (lacks_gpu(outcome) || lacks_cublas(outcome)) GTEST_SKIP() << outcome.err;
  EXPECT_EQ(outcome.status, 1);
  const auto rows = rows_of(outcome);
  ASSERT_THAT(column(rows, -1), ElementsAre(StartsWith("cuda/"), "WRONG")) << outcome.err;
  for (int time = 2; time < 7; ++time) EXPECT_GT(std::stod(rows[0].at(time)), 0);
  EXPECT_THAT(outcome.err, HasSubstr("before the matmul: element 0 of the output"));

  const Outcome small = launch(1, "tutti_perftest", "--overlap -b 1023");
  EXPECT_EQ(small.status, 2);
  EXPECT_THAT(small.err, HasSubstr("needs a row of 1024 floats, and this allgather gives 1023"));
}

TEST(GpuCompare, TimesTuttiInEveryMode) {
  const Outcome outcome = launch(2, "tutti_compare", "--sizes 20,1M --peers empty-kernel");
  if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto rows = rows_of(outcome, "tutti");
  EXPECT_THAT(column(rows, -2), ElementsAre("ok", "ok"));
  for (const int mode : {3, 4, 5}) EXPECT_THAT(column(rows, mode), Each(testing::Ne("-")));
  EXPECT_THAT(column(rows_of(outcome, "tutti-triggered"), -2), ElementsAre("ok", "ok"));
  EXPECT_EQ(rows_of(outcome, "empty-kernel").size(), 1U);
}

// Only an input that is written anew before each call tells a loop's last call from its first.
TEST(GpuCompare, NamesALoopInWhichOnlyTheFirstCallsRan) {
  const std::string flags = "--sizes 32K --modes stream --peers writer";
  const Outcome fresh = launch(2, "faulty_compare", flags, {{"FAULT", "idle-after-3"}});
  if (lacks_gpu(fresh)) GTEST_SKIP() << fresh.err;
  EXPECT_EQ(fresh.status, 1) << fresh.err;
  EXPECT_THAT(fresh.out, HasSubstr("wrong result from tutti, in stream mode"));
  const Outcome same =
      launch(2, "faulty_compare", flags + " --same-input", {{"FAULT", "idle-after-3"}});
  EXPECT_EQ(same.status, 0) << same.err;
}

TEST(GpuCompare, ChecksFusedCallsAndTheNormKernelBehindPlainOnes) {
  for (const std::string shape :
       {"float16 --row-length 8 --sizes 2,8K", "bfloat16 --sizes 8K,1M --registered",
        "float32 --row-length 16K --sizes 1M,2M"}) {
    const Outcome outcome = launch(
        2, "tutti_compare",
        "-c allreduce_fp8,reduce_scatter_norm --modes graph --peers tutti-unfused -d " + shape);
    if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_EQ(occurrences(outcome.out, " ok cuda/"), 8) << outcome.out;
  }
}

TEST(GpuCompare, BuildsTheCallsThatNcclLacks) {
  const Outcome outcome =
      launch(2, "tutti_compare",
             "-c barrier,reduce_scatterv --sizes 4K --peers nccl --modes stream,graph");
  if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
  if (occurrences(outcome.out, "# nccl is skipped:") > 0) GTEST_SKIP() << outcome.out;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              testing::AllOf(HasSubstr(" ok allreduce\n"), HasSubstr(" ok reduces\n")));
}

TEST(GpuCompare, ChecksCallsBeforeAndBesideAMatmulAndPacedOnes) {
  const Outcome outcome = launch(2, "tutti_compare",
                                 "--sizes 1M --peers empty-kernel --gap 1ms --calls 9 "
                                 "--modes matmul,before,beside,paced");
  if (lacks_gpu(outcome) || lacks_cublas(outcome)) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto rows = rows_of(outcome, "tutti");
  EXPECT_THAT(column(rows, -2), ElementsAre("ok"));
  for (int time = 3; time < 10; ++time) EXPECT_GT(std::stod(rows.at(0).at(time)), 0);
  EXPECT_THAT(column(rows_of(outcome, "tutti-triggered"), -2), ElementsAre("ok"));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("paced: clocks (steady|moved): SM [1-9]"));
}

}  // namespace
}  // namespace tutti::test
