// The runs besides the plain sweep, and the results files of all of them.
#include <gmock/gmock.h>

#include <fstream>
#include <map>

#include "tests/perftest/launch.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Outcome timed(int ranks, const std::string& flags, const Environment& changes = {}) {
  return launch(ranks, "tutti_perftest", flags, changes);
}

TEST(Paced, ReportsEachPartAndNoCallEndsBeforeTheLastRankIsDue) {
  const Outcome outcome = timed(2, "-b 1 -e 2 -w 1 -n 4 --rate 100 --skew 5 ms");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("100 calls a second, slept, 5 ms of skew, seed 1"));
  EXPECT_THAT(column(rows_of(outcome), 2), ElementsAre("latency", "latency"));
  for (const std::string& p50 : column(rows_of(outcome), 3)) EXPECT_GE(std::stod(p50), 5000);
  for (const char* part : {"queued", "waiting", "moving"}) {
    EXPECT_EQ(rows_of(outcome, part).size(), 2U);
  }
  EXPECT_EQ(occurrences(outcome.out, "p99 rests on few samples: the slowest 1 of 4 calls"), 2);
  EXPECT_THAT(outcome.out, Not(HasSubstr("clocks")));
}

TEST(Paced, TheLibrarysAccountAgreesOnTheRankThatWasMadeLate) {
  const Outcome outcome = timed(3, "-b 1 -e 1 -w 1 -n 20 --gap 0 --skew 60ms --late 1");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("rank 1 late by 60 ms"));
  EXPECT_THAT(outcome.out,
              testing::ContainsRegex("account, rank 1 came last in [12][0-9] of 20 calls"));
}

TEST(Paced, SaysThatARateIsOutOfReach) {
  const Outcome outcome =
      timed(2, "-c reduce -S 1 -p -w 0 -n 10 --rate 1e8 --burst 4 --poisson --spin");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("# overloaded"), HasSubstr("of 12 calls")));
}

TEST(Paced, MatchesTheClockOfARankThatHasAnother) {
  const std::string shifted = "unshare -rT --monotonic 1000";
  if (run(words_of(shifted + " true")).status != 0) GTEST_SKIP() << "cannot make a time namespace";
  // In one user namespace, so that the ranks can still share memory.
  const Outcome outcome = run({"unshare", "-r", tool_path("tutti_run"), "-n", "2", "sh", "-c",
                               "exec unshare -T --monotonic ${RANK}000 \"$0\" -w 1 -n 3 --rate 1k",
                               tool_path("tutti_perftest")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("the ranks' clocks differ"));
  EXPECT_LT(std::stod(rows_of(outcome).at(0).at(5)), 100e6);
}

TEST(Rate, HasARowForEachNumberOfThreads) {
  for (const std::string form : {"", " -p", " -c sendrecv", " -i"}) {
    const Outcome outcome = timed(2, "-w 2 -n 35 --threads 3 --window 4" + form);
    ASSERT_EQ(outcome.status, 0) << form << outcome.err;
    const auto rows = rows_of(outcome);
    EXPECT_THAT(column(rows, 2), ElementsAre("1", "2", "3"));
    EXPECT_THAT(column(rows, -1), Each(StartsWith("shm/")));
  }
}

TEST(Rate, EachThreadMakesItsCallsOnATeamOfItsOwn) {
  const Outcome outcome = timed(1, "-w 2 -n 7 --threads 2 --window 4", {{"TUTTI_STATS", "1"}});
  std::istringstream lines(outcome.err);
  Words calls;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("allreduce") != std::string::npos) calls.push_back(words_of(line).at(2));
  }
  EXPECT_THAT(calls, ElementsAre("10", "20")) << outcome.err;
}

TEST(Profile, MakesOneCallToSetUpAndFiveMore) {
  const Outcome outcome = timed(2, "--profile -c alltoall", {{"TUTTI_COLL_TRACE", "1"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(occurrences(outcome.err, "alltoall"), 6) << outcome.err;
  EXPECT_EQ(rows_of(outcome).size(), 1U);
}

TEST(Kinds, EachNamesAWrongResultOfItsTimedCalls) {
  const std::map<std::string, std::string> faults{
      {"--gap 0", "idle-later"}, {"--profile", "idle-later"}, {"--window 2", "idle-threads"}};
  for (const auto& [flags, fault] : faults) {
    const Outcome outcome =
        launch(2, "faulty_perftest", "-c allgather -b 8K -n 3 -w 0 " + flags, {{"FAULT", fault}});
    EXPECT_EQ(outcome.status, 1) << flags;
    EXPECT_THAT(column(rows_of(outcome), -1), ElementsAre("WRONG")) << flags;
    EXPECT_THAT(outcome.err, HasSubstr("in the timed calls: element 0 of the output"));
  }
}

TEST(Kinds, RefuseContradictions) {
  const std::map<std::string, std::string> refusals{
      {"--gap 1ms --threads 2", "--gap does not go with --threads"},
      {"--window 2 --overlap", "--window does not go with --overlap"},
      {"--rate 5 --iteration-mode streaming", "--iteration-mode does not go with --rate"},
      {"--gap 1ms -F", "-F does not go with --gap"},
      {"--gap 1ms --profile", "--profile does not go with --gap"},
      {"--gap 1ms --skew 1ms", "--skew needs more than one rank"},
      {"--gap 1ms --late 0", "--late needs --skew"},
      {"--gap 0 -n 1G", "paced calls are too many"},
      {"--profile -w 3", "-w does not go with --profile"},
      {"--threads 65", "--threads 65: must be at most 64"},
      {"--window 8 -n 7", "-n 7 cannot fill --window 8"},
      {"--threads 2 -n 7", "-n 7 cannot fill --window 16"},
      {"--window 0", "--window 0: must be at least 1"},
      {"--overlap -m host", "--overlap takes float32 in GPU memory"},
      {"--overlap -d int8", "--overlap takes float32 in GPU memory"},
      {"--overlap -p", "-p does not go with --overlap"},
      {"--overlap -i -c reduce_scatter", "-i does not go with --overlap"},
  };
  for (const auto& [flags, sentence] : refusals) {
    const Outcome outcome = timed(1, flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_EQ(outcome.out, "") << flags;
    EXPECT_THAT(outcome.err, HasSubstr(sentence));
  }
}

class ResultFiles : public testing::Test {
 protected:
  std::string path(const char* name) const { return folder_.path() + "/" + name; }
  std::string read(const char* name) const { return contents_of(path(name)); }

  // Writes "edited": the file "json" with every figure at `value`, and no noise.
  void edit(const std::string& value) const {
    std::string text = read("json");
    for (const auto& [key, number] : Environment{{"\"value\":", value}, {"\"noise\":", "0"}}) {
      for (size_t at = text.find(key); at != std::string::npos; at = text.find(key, at)) {
        at += key.size();
        text.replace(at, text.find_first_of(",}", at) - at, *number);
      }
    }
    std::ofstream(path("edited")) << text;
  }

 private:
  ScratchFolder folder_;
};

TEST_F(ResultFiles, EveryKindOfRunWritesThemAndIsJudgedAgainstThem) {
  struct Run {
    const char* program;
    std::string flags;
    const char* column;
    const char* cell;
    bool is_rate = false;
  };
  const std::string compare = "-m host --sizes 16 --peers nccl";
  for (const Run& each : std::vector<Run>{
           {"tutti_perftest", "-n 5 -w 1", "bus_bandwidth (GB/s)", ",sweep,isolated,"},
           {"tutti_perftest", "-n 5 -w 1 --gap 10us", "waiting_p99 (us)", "\"10 us gaps, slept\""},
           {"tutti_perftest", "-n 5 -w 1 --window 2", "rate_noise (calls/s)", ",rate,", true},
           {"tutti_compare", compare, "time_noise (us)", ",tutti,blocking,"},
           {"tutti_compare", compare + " --gap 0 --calls 5", "time_p99 (us)", ",tutti,paced,"}}) {
    SCOPED_TRACE(each.flags);
    const auto with = [&](const std::string& more) {
      return launch(2, each.program, each.flags + more);
    };
    ASSERT_EQ(with(" --csv " + path("csv") + " --json " + path("json")).status, 0);
    EXPECT_THAT(read("csv"), AllOf(HasSubstr(each.column), HasSubstr(each.cell)));
    edit(each.is_rate ? "1e-99" : "1e99");
    const Outcome faster = with(" --baseline " + path("edited"));
    EXPECT_EQ(faster.status, 0) << faster.out << faster.err;
    edit(each.is_rate ? "1e99" : "1e-99");
    const Outcome slower = with(" --baseline " + path("edited"));
    EXPECT_EQ(slower.status, 3) << slower.out << slower.err;
    EXPECT_EQ(occurrences(slower.out, "SLOWER"), 1);
  }
}

TEST_F(ResultFiles, ABaselineNamesTheRowWhoseAlgorithmChanged) {
  const std::string flags = "-n 5 -w 1 -b 64K ";
  const Outcome first =
      timed(2, flags + "--json " + path("json"), {{"TUTTI_TL_SHM_TUNE", "@split"}});
  ASSERT_THAT(column(rows_of(first), -1), ElementsAre("shm/split")) << first.err;
  edit("1e15");
  const Outcome second =
      timed(2, flags + "--baseline " + path("edited"), {{"TUTTI_TL_SHM_TUNE", "@pairwise"}});
  EXPECT_EQ(second.status, 0) << second.err;
  EXPECT_THAT(second.out,
              testing::ContainsRegex("bytes=262144[^\n]*was shm/split, and is shm/pairwise"));
}

}  // namespace
}  // namespace tutti::test
