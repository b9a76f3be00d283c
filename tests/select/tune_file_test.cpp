#include "select/tune_file.h"

#include <gmock/gmock.h>

#include "support/error.h"
#include "support/text.h"
#include "tests/select/tables.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

Tuning with_file(const std::string& text, const Variables& variables = {}) {
  const ScratchFolder folder;
  Tuning tuning = tuning_of(variables);
  load_tune_file(tables(), folder.write(text), tuning);
  return tuning;
}

std::string refusal_of_file(const std::string& text) {
  try {
    with_file(text);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), TUTTI_ERROR_SETTING);
    return error.what();
  }
  return "accepted";
}

std::string stored_sample() { return contents_of(data_path("tuning/version1.tune")); }

Profile profile_on(const std::string& sample, int ranks = 0, bool mps = false) {
  const Topology topology = load_topology(sample_path(sample));
  return profile_of(imagine_team(topology, ranks, mps), topology, true);
}

TEST(TuneFile, ReadsTheStoredVersion1) {
  const Tuning tuning = with_file(stored_sample());
  EXPECT_THAT(tuning.warnings, IsEmpty());
  EXPECT_EQ(tuning.file.measured_on, profile_on("dgx1"));
  const ScoreMap map(tables(), tuning, gpu_team(8));
  EXPECT_EQ(winner(map, 4096), "cuda/bounce:inf");
  EXPECT_EQ(winner(map, 1 << 16), "cuda/ring:inf");
  EXPECT_EQ(winner(map, 1 << 16, TUTTI_ALLREDUCE, TUTTI_MEMORY_HOST), "shm/pairwise:inf");
  EXPECT_THAT(map.find(TUTTI_ALLGATHER, TUTTI_MEMORY_CUDA, 1 << 20).decided_by,
              StartsWith("line 15 of tuning file \"/"));
  EXPECT_EQ(winner(ScoreMap(tables(), tuning, gpu_team(4)), 4096), "cuda/packet:60");
}

TEST(TuneFile, ReadsAnEditedFileAsTheCleanOne) {
  const std::string clean = stored_sample();
  const auto edited = [&](std::string_view from, std::string_view to) {
    std::string text = clean;
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
      text.replace(at, from.size(), to);
    }
    return text;
  };
  const TuneFile expected = with_file(clean).file;
  for (const std::string& text :
       {edited("\n", "\r\n"), edited("\n", "\r"), "\xEF\xBB\xBF" + clean, upper(clean),
        edited("\n", " \n\n\t# cuda = 0\n  "), edited(" = ", "="), edited(" ", "\xC2\xA0"),
        edited(" = ", "\t=\t"), edited("= 1\n", "= 01 # one\n"),
        edited("#allreduce", "\nshm = allreduce"), std::string(trim(clean))}) {
    const Tuning tuning = with_file(text);
    EXPECT_EQ(tuning.file.canonical, expected.canonical) << text;
    EXPECT_EQ(tuning.file.measured_on.size(), expected.measured_on.size()) << text;
    EXPECT_EQ(misfit_of(tuning.file, expected.measured_on), "") << text;
    EXPECT_THAT(tuning.warnings, IsEmpty()) << text;
  }
}

TEST(TuneFile, OverridesTheDefaultsAndYieldsToTheSettings) {
  const std::string file = "version = 1\ncuda = allgather:0-4k:@ring";
  const auto winner_with = [&](const Variables& variables) {
    return winner(ScoreMap(tables(), with_file(file, variables), gpu_team()), 1024);
  };
  EXPECT_EQ(winner_with({}), "cuda/ring:60");
  EXPECT_EQ(winner_with({{kCuda, "@direct"}}), "cuda/direct:60");
  EXPECT_EQ(winner_with({{kCuda, "@direct"}, {"tune", "cuda=@bounce"}}), "cuda/bounce:60");
}

TEST(TuneFile, NamesTheLineAndCauseOfAFault) {
  const std::string head = "# a remark\r\nversion = 1\r\n";
  const std::pair<std::string, const char*> cases[] = {
      {"\n# nothing\n", "it is empty"},
      {"cuda = inf", R"(line 1: a tuning file begins with "version = 1", not with "cuda = inf")"},
      {"version = one", "line 1: a tuning file begins with"},
      {"version = 2\nnew things", "line 1: it has version 2, and this release reads up to 1"},
      {head + "version = 1", "line 3: the version is given twice"},
      {head + "\ncuda = algather:inf", R"(line 4: unknown word "algather" at column 8; did you)"},
      {head + "cdua = inf", R"(line 3: unknown transport "cdua" at column 1; did you mean "cuda")"},
      {head + "allgather:inf", "must begin with a transport"},
      {head + "nccl = 4k-1k:inf", "must end above its start"},
      {head + "cuda = inf # fastest", "a comment needs a line of its own"},
      {head + "cuda = inf\t# fastest", "a comment needs a line of its own"},
      {head + "cuda = @ring inf", R"(line 3: unknown algorithm "ring inf")"},
      {head + "cuda = @ring; ucx = 0", R"(line 3: unknown algorithm "ring; ucx = 0")"},
      {head + "topology.ranks = many", R"(line 3: "many" is not a whole number)"},
      {head + "topology.ranks", R"(needs "=" and a value)"},
      {head + "topology.gpus = 1\ntopology.gpus = 2", "line 4: topology.gpus is given twice"},
      {head + "cuda = " + std::string(9000, '#'), "line 3: it is 9007 bytes long"},
      {head + std::string(300'000, '\n'), "larger than the limit of 256 KiB"},
      {std::string("\xFF\xFEv\0e\0", 6), "line 1 holds a NUL byte"},
  };
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(refusal_of_file(text), AllOf(StartsWith("tuning file \"/"), HasSubstr(words)));
  }
}

TEST(TuneFile, PassesOverWhatThisBuildLacks) {
  const Tuning tuning = with_file(
      "version = 1\ntopology.moons = 2\nnccl = inf:@native\nnccl = bcast:0\n"
      "ucx = allgather:inf:@wormhole\nucx = bcast:inf:@wormhole#barrier:inf");
  EXPECT_THAT(tuning.warnings,
              ElementsAre(HasSubstr(R"(line 2: the topology's key "moons" is ignored)"),
                          HasSubstr("line 3: this build lacks nccl"),
                          HasSubstr(R"(line 5: unknown algorithm "wormhole")")));
  EXPECT_EQ(tuning.file.canonical, "ucx=barrier:inf");
}

TEST(TuneFile, HoldsARangeForEachSizeOfEachCollective) {
  std::string text = "version = 1\n";
  for (size_t collective = 0; collective < kCollectiveCount; ++collective) {
    for (const char* memory : {"host", "cuda"}) {
      for (uint64_t bytes = 1; bytes < 1 << 30; bytes *= 2) {
        text += fmt::format("ucx = {}:{}:{}-{}:[4]:{}:@tree\n", kCallNames[collective], memory,
                            bytes, 2 * bytes, 1000 + bytes);
      }
    }
  }
  EXPECT_EQ(winner(ScoreMap(tables(), with_file(text), gpu_team()), 5000), "ucx/tree:5096");
  for (int more = 0; more < 100; ++more) text += "ucx = 0-1,4-5:7\n";
  EXPECT_THAT(refusal_of_file(text),
              HasSubstr("line 934: \"0-1,4-5:7\" at column 7 is past the limit of 1024"));
}

TEST(TuneFile, NamesWhatDiffersOnAnotherTopology) {
  const TuneFile file = with_file(tune_file_header(profile_on("pcie4", 8, true))).file;
  EXPECT_EQ(misfit_of(file, profile_on("pcie4", 8, true)), "");
  EXPECT_THAT(misfit_of(file, profile_on("pcie4", 8)),
              HasSubstr("(sharing: mps there, time-sliced here)"));
  EXPECT_THAT(misfit_of(file, profile_on("pcie4")),
              HasSubstr("ranks: 8 there, 4 here; ranks_a_gpu: 2"));
  EXPECT_THAT(misfit_of(file, profile_on("dgx1")),
              AllOf(HasSubstr("gpu_model: "), HasSubstr("links: ")));

  Topology twin = load_topology(sample_path("pcie4"));
  twin.nodes[0].name = "another";
  for (GpuInfo& gpu : twin.nodes[0].gpus) gpu.uuid += "0";
  EXPECT_EQ(misfit_of(file, profile_of(imagine_team(twin, 8, true), twin, true)), "");
  EXPECT_EQ(misfit_of(file, profile_of({.size = 8}, twin, /*gpus_sought=*/false)), "");
  EXPECT_THAT(misfit_of(file, profile_of({.size = 8}, twin, true)),
              HasSubstr("gpus: 4 there, 0 here"));
}

}  // namespace
}  // namespace tutti::test
