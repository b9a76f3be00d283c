// Results files, and one run against another.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "common/errors.h"
#include "results/baseline.h"
#include "results/document.h"
#include "support/json.h"
#include "tests/topo/scratch.h"
#include "whole_file.h"

namespace tutti::perftest::results {
namespace {

using test::contents_of;
using test::ScratchFolder;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string sample() { return contents_of(test::data_path("results/version-1.json")); }

std::string with(std::string text, const std::string& old, const std::string& replacement) {
  EXPECT_THAT(text, HasSubstr(old));
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size()) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

// A row for each of `times`, at 1, 2, 3... bytes.
Document run_of(const std::vector<double>& times, double noise = 0, Better better = Better::lower) {
  Document document;
  for (const double time : times) {
    document.rows.push_back(
        {.asked = {{"collective", "bcast"}, {"bytes", std::ssize(document.rows) + 1}},
         .ran_as = "shm/pairwise",
         .figures = {{"time", time, "us", better, noise}}});
  }
  return document;
}

int slower(const Document& then, const Document& now) {
  return compare_runs(then, now, 0.1).slower;
}

TEST(ResultsFile, ReadsVersion1AndWritesItAgain) {
  const Document document = read_document(sample());
  ASSERT_EQ(document.rows.size(), 6);
  EXPECT_EQ(document.rows[1].asked[2], (Field{"bytes", 1024}));
  EXPECT_EQ(document.rows[1].ran_as, "cuda/packet");
  EXPECT_EQ(document.rows[1].figures[0], (Figure{"time", 5, "us", Better::lower, 0.05}));
  EXPECT_EQ(document.settings.at("TUTTI_TLS"), "shm,cuda");
  EXPECT_EQ(Json::parse(to_json(document)).dump(), Json::parse(sample()).dump());
  EXPECT_THAT(to_json(document), HasSubstr(R"({"NCCL_MAX_CTAS": "16", "TUTTI_TLS": "shm,cuda"})"));
}

TEST(ResultsFile, ReadsAsTheCleanOneHoweverItWasSaved) {
  const std::string clean = sample();
  std::string capitals = with(clean, "true", "#");
  std::ranges::transform(capitals, capitals.begin(), [](char c) { return std::toupper(c); });
  const std::string expected = compare_runs(read_document(clean), read_document(clean), 0).text;
  for (const std::string& text :
       {"\xEF\xBB\xBF" + clean, with(clean, "\n", "\r\n\r\n"), with(clean, "\n", " // note\n"),
        "/* note */" + clean, with(capitals, "#", "true"), with(clean, "1024,", "1.024e3,"),
        with(clean, R"("ran_as")", R"("later": [1], "ran_as")")}) {
    EXPECT_EQ(compare_runs(read_document(text), read_document(clean), 0).text, expected) << text;
  }
}

TEST(ResultsFile, IsRefusedWithLineAndCause) {
  const std::string clean = sample();
  const std::pair<std::string, const char*> cases[] = {
      {"", "at line 1, column 1: syntax error"},
      {clean.substr(0, clean.find("\"placement")), "at line 7, column 3: syntax error"},
      {"\n[]", "the top level must be an object (line 2)"},
      {"{}", "the top level lacks \"format\" (line 1)"},
      {with(clean, "tutti-results", "x"), "format must be \"tutti-results\" (line 2)"},
      {with(clean, "1,\n", "2\n,"), "is 2, and this release reads up to 1; upgrade Tutti (line 3)"},
      {with(clean, R"("value": 5,)", R"("value": "5",)"),
       "rows[1].figures.time.value must be a number (line 23)"},
      {with(clean, R"("value": 5,)", ""), "time lacks \"value\" (line 23)"},
      {with(clean, R"("value": 5,)", R"("value": 5e999,)"), "overflow parsing '5e999' (line 23)"},
      {with(clean, "0.05}", "-1}"), "noise must not be negative (line 23)"},
      {with(clean, "lower", "less"), "or \"neither\" (line 15)"},
      {with(clean, R"("ranks")", R"("Bytes")"), "an object has the key \"bytes\" twice (line 12)"},
      {std::string(100, '['), "it is nested too deeply (line 1)"},
      {clean + std::string(kMaxFileBytes, ' '), "larger than the limit of 8 MiB"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { load_document(ScratchFolder().write(each.first)); },
                ThrowsMessage<UsageError>(HasSubstr(each.second)));
  }
}

TEST(ResultsFile, KeepsTextAsText) {
  Document document = run_of({1.5, 2}, 0.25);
  document.rows[0].asked = {{"note", "=1+1,\"x\""}, {"shift", -3}};
  document.rows[1].ran_as = "@x";
  document.rows[1].right = false;
  EXPECT_EQ(to_csv(document.rows),
            "note,shift,collective,bytes,ran_as,right,time (us),time_noise (us)\r\n"
            "\"'=1+1,\"\"x\"\"\",-3,,,shm/pairwise,true,1.5,0.25\r\n"
            ",,bcast,2,'@x,false,2,0.25\r\n");
  EXPECT_EQ(read_document(to_json(document)), document);
}

TEST(Noise, HardlyMovesForOneDisturbedRound) {
  EXPECT_EQ(median_of({11, 9, 500, 10, 8}), 10);
  EXPECT_NEAR(noise_of({11, 9, 500, 10, 8}), 1.48, 0.01);
  EXPECT_EQ(noise_of({7}), 0);
}

TEST(Baseline, FindsOnlySlowdownsBeyondNoiseAndTolerance) {
  EXPECT_EQ(slower(run_of({10, 10, 10}), run_of({10.9, 11.1, 5})), 1);
  EXPECT_EQ(slower(run_of({10, 10}, 1), run_of({14, 17})), 1);
  EXPECT_EQ(slower(run_of({1}, 10), run_of({50})), 1);
  EXPECT_EQ(slower(run_of({10, 10, 10}, 0, Better::higher), run_of({20, 20, 8}, 0, Better::higher)),
            1);
  EXPECT_EQ(slower(run_of({10}, 0, Better::neither), run_of({99}, 0, Better::neither)), 0);
}

TEST(Baseline, TakesRatiosThatJumpAboutForNoiseAndAStepForASlowdown) {
  const Document then = run_of(std::vector<double>(8, 10));
  EXPECT_EQ(slower(then, run_of({12, 9, 13, 10, 8, 12, 9, 11})), 0);
  EXPECT_EQ(slower(then, run_of({10, 10.1, 10, 10.1, 13, 13.1, 13, 13.1})), 4 + 1);
  EXPECT_EQ(slower(then, run_of({10, 10.1, 10, 13, 10, 10.1, 10, 10.1})), 1);
  EXPECT_EQ(slower(then, run_of(std::vector<double>(8, 12))), 8 + 1);  // and their median
}

TEST(Baseline, AllowsASteadyRowTheNoiseOfRowsThatTakeAboutAsLong) {
  const auto run_with_noise = [](const std::vector<double>& times) {
    Document run = run_of(times);
    for (const size_t row : {1, 2}) run.rows[row].figures[0].noise = times[row] / 5;
    return run;
  };
  const Document then = run_of({4, 4, 5, 50});
  EXPECT_EQ(slower(then, run_of({7, 4, 5, 50})), 1);
  EXPECT_EQ(slower(then, run_with_noise({7, 4, 5, 50})), 0);
  EXPECT_EQ(slower(then, run_with_noise({7, 4, 5, 60})), 1);
  EXPECT_EQ(slower(then, run_with_noise({12, 12, 15, 150})), 4);
}

TEST(Baseline, FindsASlowdownOfAllRowsThatIsWithinTheNoiseOfEach) {
  const Document then = run_of(std::vector<double>(50, 10), 2);
  EXPECT_EQ(slower(then, run_of(std::vector<double>(50, 11.5), 2)), 0);
  const Comparison comparison = compare_runs(then, run_of(std::vector<double>(50, 14), 2), 0.1);
  EXPECT_EQ(comparison.slower, 1);
  EXPECT_THAT(comparison.text, HasSubstr("the median of these rows  SLOWER"));
}

TEST(Baseline, DoesNotRepeatALongKeyForEachValueUnderIt) {
  Document then = run_of({1});
  then.topology = "{\"" + std::string(100'000, 'k') + "\": [1, 2, 3]}";
  const std::string text = compare_runs(then, run_of({1}), 0).text;
  EXPECT_THAT(text, HasSubstr("[2] was \"3\", and is absent"));
  EXPECT_LT(text.size(), 2000);
}

TEST(Baseline, NamesWhatElseChanged) {
  Document then = run_of({1, 1, 1});
  Document now = run_of({1, 9, 1});
  EXPECT_THAT(compare_runs(then, now, 0).text,
              AllOf(HasSubstr("Topology: the same\nSettings: the same"), Not(HasSubstr("Only")),
                    HasSubstr("9.00    1.00  bytes=2  SLOWER")));
  now.rows[0].ran_as = "ucx/ring";
  now.rows[1].right = false;
  now.rows[2].asked[1].value = 7;
  now.settings["TUTTI_TLS"] = "ucx";
  then.topology = R"({"nodes": [{"cores": 4}]})";
  now.topology = R"({"nodes": [{"cores": 8}]})";
  const Comparison comparison = compare_runs(then, now, 0);
  EXPECT_EQ(comparison.compared, 1);
  EXPECT_THAT(comparison.text,
              AllOf(HasSubstr("collective=bcast bytes=1: was shm/pairwise, and is ucx/ring"),
                    HasSubstr("not compared:\n  collective=bcast bytes=2"),
                    HasSubstr("Only in this run:\n  collective=bcast bytes=7"),
                    HasSubstr("Only in the baseline:\n  collective=bcast bytes=3"),
                    HasSubstr(R"(TUTTI_TLS was absent, and is "ucx")"),
                    HasSubstr(R"(topology.nodes[0].cores was "4", and is "8")")));
}

TEST(WholeFile, KeepsALinkAndTheMode) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const std::string file = folder.write("old");
  const std::string link = folder.path() + "/link";
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(file, link);
  check_writable(link);
  EXPECT_EQ(contents_of(file), "old");
  write_whole(link, "new");
  EXPECT_EQ(contents_of(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
}

TEST(WholeFile, LeavesTheOldFileIfTheNewOneDoesNotFit) {
  const ScratchFolder folder;
  const std::string file = folder.write("old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{10, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THROW(write_whole(file, std::string(100, 'x')), std::system_error);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(contents_of(file), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_THROW(check_writable(folder.path()), std::runtime_error);
}

}  // namespace
}  // namespace tutti::perftest::results
