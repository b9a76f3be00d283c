// tutti_perftest --tune, and the results flags, as users run them.
#include <gmock/gmock.h>

#include "results/document.h"
#include "tests/perftest/launch.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

namespace results = perftest::results;

class Tuner : public testing::Test {
 protected:
  // One size, so that it ends long before its budget.
  Outcome tune(const std::string& flags, Environment changes = {},
               const char* program = "tutti_perftest") const {
    changes["TUTTI_TLS"] = "shm";
    return launch(2, program,
                  "--tune " + file_ + " -m host -c allreduce --smallest 1K --largest 1K " + flags,
                  changes);
  }

  // Of an allreduce of 1 KiB, with the file loaded.
  Outcome call() const {
    return launch(2, "tutti_perftest", "-b 256 -n 1 -w 0", {{"TUTTI_TUNE_FILE", file_}});
  }

  ScratchFolder folder_;
  std::string file_ = folder_.path() + "/tuned";
  std::string json_ = folder_.path() + "/results.json";
};

TEST_F(Tuner, TimesEachCandidateAndWritesAFileThatLoads) {
  const Outcome outcome = tune(
      "--json " + json_, {{"NCCL_DEBUG", "warn"}, {"NCCL_API_TOKEN", "hush"}, {"OWN", "hush"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("1K +shm/pairwise "), HasSubstr("Worst ratio")));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("tuning: "), Not(HasSubstr("\r"))));
  const results::Document document = results::read_document(contents_of(json_));
  Words timed;
  for (const results::Row& row : document.rows) timed.push_back(row.ran_as);
  EXPECT_THAT(timed, testing::IsSupersetOf({"shm/pairwise", "shm/split"}));
  EXPECT_EQ(document.settings.at("NCCL_DEBUG"), "warn");
  EXPECT_THAT(contents_of(json_), AllOf(HasSubstr("tutti-topology"), Not(HasSubstr("hush"))));
  EXPECT_THAT(contents_of(file_), HasSubstr("# Tuned under TUTTI_TLS=shm"));
  const Outcome loaded = call();
  EXPECT_EQ(loaded.status, 0);
  EXPECT_EQ(loaded.err, "");
}

TEST_F(Tuner, NamesAWrongCandidateAndWritesAWholeFileWhileAnotherIsLoaded) {
  for (const char* present : {"pairwise", "split"}) {
    Environment changes = {{"FAULT", "shm/pairwise"}};
    if (std::filesystem::exists(file_)) changes["TUTTI_TUNE_FILE"] = file_;
    const Outcome outcome = tune("", changes, "faulty_perftest");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err,
                HasSubstr("wrong result from allreduce on host of 1024 bytes by shm/pairwise"));
    EXPECT_THAT(outcome.out, ContainsRegex(std::string("1K +shm/") + present));
    EXPECT_THAT(contents_of(file_), HasSubstr("shm = allreduce:host:[2]:1K-1025:1000:@split\n"));
    EXPECT_THAT(call().out, HasSubstr("shm/split"));
  }
}

TEST_F(Tuner, SaysWhatATinyBudgetLeftOut) {
  const Outcome outcome = tune("--budget 0.00001");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  for (const std::string& text : {outcome.out, contents_of(file_)}) {
    EXPECT_THAT(text, HasSubstr("Left out for lack of time: allreduce on host"));
  }
  EXPECT_EQ(call().status, 0);
}

TEST_F(Tuner, KeepsTheOldFileIfNothingWasTimed) {
  std::ofstream(file_) << "old";
  EXPECT_THAT(tune("--budget 1e-5").out, HasSubstr("stays as it was"));
  const Outcome outcome = tune("-c bcast", {{"FAULT", "shm/"}}, "faulty_perftest");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("Given up: bcast"), Not(HasSubstr("lack of time"))));
  EXPECT_EQ(contents_of(file_), "old");
}

TEST_F(Tuner, RefusesBeforeItMeasures) {
  const std::string broken = folder_.write("{\n\"format\": 1}");
  const std::pair<std::string, std::string> cases[] = {
      {"--budget soon", "expected a time"},
      {"-c sendrecv", "\"sendrecv\" is not supported"},
      {"--smallest 2K", "is above --largest"},
      {"--tune " + folder_.path(), "it is not a regular file"},
      {"--csv " + file_ + "/x.csv", "x.csv\": No such file or directory"},
      {"--json " + json_ + " --csv " + json_, "is named for two kinds of file"},
      {"--json " + file_, "is named for two kinds of file"},
      {"--csv /dev/stdout", "the program's own output goes there"},
      {"--tolerance 5%", "--tolerance needs --baseline"},
      {"--baseline " + json_, "results.json\": cannot open it: No such file or directory"},
      {"--baseline " + broken, broken + "\": format must be a string (line 2)"}};
  for (const auto& [flags, cause] : cases) {
    const Outcome outcome = tune(flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(Tuner, ComparesWithTheFileThatItThenReplaces) {
  ASSERT_EQ(tune("--json " + json_).status, 0);
  results::Document document = results::read_document(contents_of(json_));
  const auto against = [&](double time, const char* flags = "") {
    for (results::Row& row : document.rows) row.figures[0] = {"time", time, "us"};
    std::ofstream(json_) << results::to_json(document);
    return tune("--baseline " + json_ + " --json " + json_ + flags);
  };
  EXPECT_EQ(against(1e9).status, 0);
  EXPECT_EQ(against(1, " -d int32").status, 2);
  const Outcome outcome = against(1e-9);
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("SLOWER"), HasSubstr("Topology: the same\nSettings: the same")));
  EXPECT_GT(results::read_document(contents_of(json_)).rows[0].figures[0].value, 1e-3);
}

}  // namespace
}  // namespace tutti::test
