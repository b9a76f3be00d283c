#include <gmock/gmock.h>

#include "tests/perftest/launch.h"

namespace tutti::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

bool lacks_gpu(const Outcome& outcome) { return occurrences(outcome.err, "no usable GPU") > 0; }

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

TEST(GpuCompare, TimesTuttiInEveryMode) {
  const Outcome outcome = launch(2, "tutti_compare", "--sizes 16,1M --peers empty-kernel");
  if (lacks_gpu(outcome)) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto rows = rows_of(outcome, "tutti");
  EXPECT_THAT(column(rows, -2), ElementsAre("ok", "ok"));
  for (const int mode : {3, 4, 5}) EXPECT_THAT(column(rows, mode), Each(testing::Ne("-")));
  EXPECT_THAT(column(rows_of(outcome, "tutti-triggered"), -2), ElementsAre("ok", "ok"));
  EXPECT_EQ(rows_of(outcome, "empty-kernel").size(), 1U);
}

TEST(GpuCompare, ChecksCallsThatAMatmulFollows) {
  const Outcome outcome = launch(2, "tutti_compare", "--sizes 1M --peers empty-kernel --matmul");
  if (lacks_gpu(outcome) || occurrences(outcome.err, "libcublas") > 0) GTEST_SKIP() << outcome.err;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(column(rows_of(outcome, "tutti"), -2), ElementsAre("ok"));
  EXPECT_THAT(column(rows_of(outcome, "tutti"), 4), Each(testing::Ne("-")));
}

}  // namespace
}  // namespace tutti::test
