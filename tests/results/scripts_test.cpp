// scripts/plot, scripts/benchmarks and scripts/qualify.
#include <gmock/gmock.h>

#include "perftest/common/collectives.h"
#include "support/text.h"
#include "tests/harness/process.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// A bundle's own, or else the checkout's.
std::string script_path(const char* name) {
  const auto bundled = own_binary().parent_path().parent_path() / "scripts" / name;
  return std::filesystem::exists(bundled) ? bundled.string()
                                          : std::string(SOURCE_FOLDER "/scripts/") + name;
}

constexpr const char* kPython = SOURCE_FOLDER "/build/venv/bin/python";

TEST(Plot, DrawsALineForEachSeriesAndKeepsLabelsAsText) {
  if (run({kPython, "-c", "import matplotlib"}).status != 0) {
    GTEST_SKIP() << "build/venv has no matplotlib; scripts/test installs it";
  }
  const ScratchFolder folder;
  const std::string odd = folder.write(
      "\xEF\xBB\xBF// a note\r\n"
      R"({"Format": "tutti-results", "version": 1, "rows": [{"right": true,
          "asked": {"library": "_a$\\x$<b>//", "collective": "Allgather", "BYTES": 8, "ranks": 2},
          "figures": {"time": {"value": 3, "unit": "us", "better": "lower"}}}]})");
  const std::string picture = folder.path() + "/plot.svg";
  const Outcome outcome =
      run({kPython, script_path("plot"), data_path("results/version-1.json"), odd, "-o", picture});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(contents_of(picture),
              AllOf(HasSubstr(">version-1, tutti<"), HasSubstr(">version-1, nccl<"),
                    HasSubstr(R"(>box, _a$\x$&lt;b&gt;//<)"), HasSubstr(">time (us)<"),
                    HasSubstr(">bus bandwidth (GB/s)<")));
}

TEST(Plot, RefusesABrokenFileWithLineAndCause) {
  if (run({"python3", "-V"}).status != 0) GTEST_SKIP() << "there is no python3";
  const ScratchFolder folder;
  const std::string head = "{\"format\": \"tutti-results\", /* a\nnote */ \"version\": ";
  const std::pair<std::string, const char*> cases[] = {
      {head + "1,\n", "line 3: Expecting"},
      {head + "2}", R"(line 1: "version" is 2, and this script reads up to 1)"},
      {head + "1, \"rows\": [\n{\"asked\": 1}]}", R"(line 3: "asked" must be an object)"}};
  for (const auto& [text, cause] : cases) {
    const Outcome outcome =
        run({"python3", script_path("plot"), folder.write(text), "-o", folder.path() + "/a.png"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(std::string("box.json\": ") + cause));
  }
}

TEST(Plot, RefusesAMisspeltName) {
  if (run({"python3", "-V"}).status != 0) GTEST_SKIP() << "there is no python3";
  const ScratchFolder folder;
  for (const char* flag : {"--figures", "--panels"}) {
    const Outcome outcome =
        run({"python3", script_path("plot"), data_path("results/version-1.json"), "-o",
             folder.path() + "/a.png", flag, "tim,time"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(std::string(flag) + ": no row has \"tim\""));
  }
}

TEST(BenchmarkTables, DivideTheQuickerPeersTimeByTuttisAndRefuseAWrongResult) {
  if (run({"python3", "-V"}).status != 0) GTEST_SKIP() << "there is no python3";
  const ScratchFolder folder;
  const auto write_tables = [&](const char* right) {
    std::vector<std::string> rows;
    for (const char* collective : {"allgather", "allreduce", "alltoall", "bcast"}) {
      for (const auto& [library, small, large] :
           {std::tuple{"tutti", 2, 100}, {"ucc", 1, 900}, {"mpi", 3, 800}}) {
        for (const auto& [bytes, time] : {std::pair{8, small}, {2048, large}}) {
          rows.push_back(fmt::format(
              R"({{"asked": {{"library": "{}", "collective": "{}", "bytes": {}}}, "right": {},
                  "figures": {{"time": {{"value": {}}}}}}})",
              library, collective, bytes, right, time));
        }
      }
    }
    std::ofstream(folder.path() + "/host.json")
        << R"({"placement": "A100; shared", "rows": [)" << join(rows, ",") << "]}";
    return run(
        {"python3", script_path("benchmarks"), "write", folder.path(), folder.path() + "/page"});
  };
  const std::string kept = "<!-- measured: decode -->\nkept\n<!-- end of measured -->\n";
  std::ofstream(folder.path() + "/page")
      << kept << "<!-- measured: host -->\nstale\n<!-- end of measured -->\nthe rest";
  EXPECT_THAT(write_tables("false").err, HasSubstr("host.json holds a wrong result"));
  EXPECT_EQ(write_tables("true").status, 0);
  EXPECT_THAT(contents_of(folder.path() + "/page"),
              AllOf(testing::StartsWith(kept), Not(HasSubstr("stale")),
                    HasSubstr("|  | 8 B | 2 KiB | Least | Mean |"),
                    HasSubstr("| UCC or Open MPI | 1.0 | 800 | 0.50 | 2.00 |"),
                    testing::EndsWith("one A100.\n\n<!-- end of measured -->\nthe rest")));
}

// Makes `root` a bundle of this build, whose comparison runs `commands` and then never ends.
void make_bundle(const std::filesystem::path& root, const char* commands) {
  namespace fs = std::filesystem;
  fs::create_directory(root / "scripts");
  fs::create_directory_symlink(own_binary().parent_path(), root / "bin");
  fs::copy_file(script_path("qualify"), root / "scripts/qualify");
  std::ofstream(root / "scripts/compare") << "#!/bin/sh\n" << commands << "\nexec sleep 60\n";
  fs::permissions(root / "scripts/compare", fs::perms::owner_all);
}

TEST(Qualify, LeavesAWholeReportAloneWhenInterrupted) {
  const ScratchFolder folder;
  make_bundle(folder.path(), "kill $QUALIFY_PID");
  const std::string report = folder.write("whole");
  const Outcome outcome = run({"sh", "-c", R"(QUALIFY_PID=$$ exec "$0" -n 1 --limit 5 -o "$1")",
                               folder.path() + "/scripts/qualify", report},
                              {{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_EQ(outcome.status, 130) << outcome.err;
  EXPECT_EQ(contents_of(report), "whole");
  EXPECT_THAT(contents_of(report + ".interrupted"), ContainsRegex("on the host +interrupted"));
}

TEST(Qualify, OnGpusMeasuresTheLinksAndComparesEveryCollectiveWithNccl) {
  const ScratchFolder folder;
  const std::filesystem::path root = folder.path();
  make_bundle(root, R"(case "$*" in *--host*) kill $QUALIFY_PID ;; *) exit 0 ;; esac)");
  std::ofstream(root / "nvidia-smi") << "#!/bin/sh\necho 'GPU 0: A'; echo 'GPU 1: B'\n";
  std::filesystem::permissions(root / "nvidia-smi", std::filesystem::perms::owner_all);
  run({"sh", "-c", R"(PATH=$0:$PATH QUALIFY_PID=$$ exec "$0/scripts/qualify" -o "$0/report")",
       root},
      {{"CUDA_VISIBLE_DEVICES", "98,99"}});
  const std::string report = contents_of(root / "report.interrupted");
  EXPECT_THAT(report, AllOf(ContainsRegex("\nLinks +passed"), HasSubstr("no link to measure")));

  std::string compared = ",";
  for (const std::string_view command : split(report, "\n")) {
    const size_t list = command.find(" -c ");
    if (list != command.npos && testing::Value(command, ContainsRegex("--peers [^ ]*nccl")))
      compared += fmt::format("{},", split(command.substr(list), " ")[1]);
  }
  for (const perftest::Collective& each : perftest::kCollectives)
    EXPECT_THAT(compared, HasSubstr(fmt::format(",{},", each.name)));
}

TEST(Qualify, DoesTheHostsPartAndGoesOnAfterAFailedStep) {
  const ScratchFolder folder;
  const std::filesystem::path root = folder.path();
  make_bundle(root, "echo NCCL_KEY=hush");
  const Outcome outcome = run(
      {root / "scripts/qualify", "-n", "2", "--budget", "1", "--limit", "1", "-o", root / "report"},
      {{"CUDA_VISIBLE_DEVICES", ""}, {"TUTTI_TLS", "shm"}, {"OWN", "hush"}});
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(contents_of(root / "report"),
              AllOf(ContainsRegex("GPU tests +skipped: there is no GPU"),
                    ContainsRegex("Comparison on the host +FAILED: it passed its limit of 1 s"),
                    ContainsRegex("Tuner, against its file +passed"), HasSubstr("\nversion = 1\n"),
                    Not(HasSubstr("hush")), Not(HasSubstr(root.string()))));
}

}  // namespace
}  // namespace tutti::test
