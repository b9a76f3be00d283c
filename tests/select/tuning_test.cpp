#include <gmock/gmock.h>

#include "support/error.h"
#include "tests/harness/environment.h"
#include "tests/harness/process.h"
#include "tests/select/tables.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::string canonical(const Variables& variables, std::string_view name) {
  for (const Variable& each : tuning_of(variables).canonical) {
    if (each.name == name) return each.text;
  }
  return "no such setting";
}

std::string meaning(const std::string& tune, const char* name = kCuda) {
  return canonical({{name, tune}}, name);
}

std::string refusal(const std::string& name, const std::string& text) {
  try {
    tuning_of({{name, text}});
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), TUTTI_ERROR_SETTING);
    return error.what();
  }
  return "accepted";
}

TEST(Tune, ReadsEverySpellingOfATermAlike) {
  for (const char* tune :
       {"allgather,bcast:cuda:0-4k:[2,4-8]:inf:@direct",
        "@LINEAR:INF:[4-8,2]:0-4096:Cuda:Broadcast,ALLGATHER",
        " allgather , bcast : cuda : 0 - 4 KiB : [ 2, 4 - 6, 7, 8 ] : inf : @ direct_pull ",
        "\xEF\xBB\xBF##allgather,,bcast::cuda,cuda_managed:0-1kb,1k-4K,:[2,4-8]:inf:@2:#\r\n",
        "allgather,bcast,fanin:cuda,rocm:0b-4k:[2,4-8]:infty:@direct#fanout:0#rocm:inf"}) {
    EXPECT_EQ(meaning(tune), "allgather,bcast:cuda:0-4096:[2,4-8]:inf:@direct") << tune;
    EXPECT_THAT(tuning_of({{kCuda, tune}}).warnings, IsEmpty()) << tune;
  }
  EXPECT_EQ(meaning("host,Cuda:Bcast,SCATTER:10", kUcx), "bcast,scatter:10");
  EXPECT_EQ(meaning("cpu:1M-1G,1T-inf:7", kUcx), "host:1048576-1073741824,1099511627776-inf:7");
}

TEST(Tune, SpellsTermsInOneOrderUnlessTheOrderMatters) {
  EXPECT_EQ(meaning("inf#allreduce:0"), meaning("allreduce:0#inf#inf"));
  EXPECT_EQ(meaning("0-4k:@ring#4k-inf:@direct"), meaning("4k-inf:@direct#0-4k:@ring"));
  EXPECT_NE(meaning("0-8k:1#4k-16k:2"), meaning("4k-16k:2#0-8k:1"));
}

TEST(Tune, ListsTheSameSettingsWhateverIsSet) {
  std::string names;
  for (const Variable& each : tuning_of({{"UCC_TL_UCP_TUNE", "5"}}).canonical) {
    names += each.name + "=" + each.text + ";";
  }
  EXPECT_EQ(names,
            "TUTTI_TLS=all;TUTTI_TL_SELF_TUNE=;TUTTI_TL_SHM_TUNE=;TUTTI_TL_CUDA_TUNE=;"
            "TUTTI_TL_UCX_TUNE=5;the team's tune option=;");
}

TEST(Tune, WarnsOfATermThatChangesNothing) {
  EXPECT_EQ(meaning("allgather:0-inf"), "");
  EXPECT_THAT(tuning_of({{kCuda, "allgather:0-inf#host:inf"}}).warnings,
              ElementsAre("TUTTI_TL_CUDA_TUNE: \"allgather:0-inf\" at column 1 changes nothing; "
                          "add \":inf\" to prefer cuda there",
                          HasSubstr("at column 17 changes nothing, as cuda runs no such call")));
}

TEST(Tune, NamesVariableWordAndColumnOfAnError) {
  EXPECT_EQ(
      refusal(kCuda, "algather:inf"),
      R"(TUTTI_TL_CUDA_TUNE: unknown word "algather" at column 1; did you mean "allgather"?)");
  const std::pair<const char*, const char*> cases[] = {
      {"allreduce:4k:10", R"("4k" at column 11 is neither a score nor a range)"},
      {"allreduce:8k-4k:10", R"("8k-4k" at column 11 must end above its start)"},
      {"4k-4k:10", R"("4k-4k" at column 1 must end above its start)"},
      {"allreduce:[8-4]:10", R"("8-4" at column 12 holds no team size)"},
      {"allreduce:10:20", R"("20" at column 14 is the term's second score)"},
      {"bcast:reduce:1", R"("reduce" at column 7 is the term's second list of collectives)"},
      {"bcast,cuda:1", R"("cuda" at column 7 mixes collectives and memory kinds)"},
      {"1#0-4x:1", R"("4x" at column 5 is not a size)"},
      {"0-1.5M:1", R"("1.5M" at column 3 is not a size)"},
      {"0--4k:1", R"("0--4k" at column 1 is neither)"},
      {"0-16777216T:1", "is too large for a size"},
      {"4294967296", "is too large for a score"},
      {"-1", R"(unknown word "-1" at column 1)"},
      {"[2,4:1", R"("[2,4" at column 1 must end with "]")"},
      {"[]:1", "holds no team size"},
      {"[2-]:1", R"("2-" at column 2 is not a team size)"},
      {"[two]:1", R"("two" at column 2 is not a number of ranks)"},
      {"allgather:@", R"("@" at column 11 needs an algorithm)"},
      {"@rnig", R"(unknown algorithm "rnig" at column 2; did you mean "ring"?)"},
      {"bcast:@9", R"(unknown algorithm "9" at column 8; the choices are auto, bounce)"},
      {"bcast:@ring", R"("ring" at column 8 runs none of its term's collectives)"},
      {"\xEF\xBB\xBFinff", R"("inff" at column 1; did you mean "inf"?)"},
  };
  for (const auto& [tune, message] : cases) EXPECT_THAT(refusal(kCuda, tune), HasSubstr(message));
}

TEST(Tune, RefusesWhatIsPastItsLimits) {
  for (const char* name : {kCuda, "TUTTI_TLS", "tune"}) {
    EXPECT_THAT(refusal(name, std::string(100000, 'x')),
                HasSubstr("it is 100000 bytes long, and the limit is 8192"));
  }
  std::string nested;
  for (int i = 256; i > 0; --i) nested += fmt::format("0-{}k:{}#", i, 100 + i);
  EXPECT_EQ(winner(map_of({{kUcx, nested}}), 5000), "ucx/tree:105");
  EXPECT_THAT(refusal(kUcx, nested + "1"), HasSubstr("is past the limit of 256 terms"));
}

TEST(Tune, ReadsUccsVariableWhereOursIsUnset) {
  EXPECT_EQ(winner(map_of({{"UCC_TL_CUDA_TUNE", "allgather:@1"}}), 8), "cuda/ring:60");
  EXPECT_EQ(winner(map_of({{"UCC_TL_CUDA_TUNE", "@1"}, {kCuda, "@2"}}), 8), "cuda/direct:60");
  EXPECT_THAT(refusal("UCC_TL_CUDA_TUNE", "algather"), HasSubstr("UCC_TL_CUDA_TUNE: unknown word"));
}

TEST(UccConfigFile, IsObeyedAsTheVariablesAreWhereThoseAreUnset) {
  const MemoryFile file(
      "\xEF\xBB\xBF# the site's\r\n\r\n  UCC_CL_BASIC_TLS = ^sharp,nccl ; why\r\n"
      "#UCC_LOG_LEVEL=debug\nOMPI_UCC_COLL_TRACE=info\nUCC_TL_CUDA_TUNE=allgather:@1#bcast:0\n"
      "[team_size=8]\nUCC_LOG_LEVEL=debug\n");
  const ScopedVariable named("UCC_CONFIG_FILE", fmt::format("/proc/self/fd/{}", file.fd()));
  EXPECT_EQ(read_settings().transports.value().text, "^sharp,nccl");
  EXPECT_TRUE(read_settings().transports.value().from_ucc());
  EXPECT_EQ(read_settings().log_level, LogLevel::warn);
  EXPECT_FALSE(read_settings().trace);
  EXPECT_TRUE(read_settings("OMPI").trace);
  EXPECT_EQ(winner(map_of({}), 8), "cuda/ring:60");
  EXPECT_THAT(stray_variables({}), testing::Contains(HasSubstr("before the first [section]")));

  const ScopedVariable variable("UCC_CL_BASIC_TLS", "ucp");
  EXPECT_EQ(read_settings().transports.value().text, "ucp");
  const ScopedVariable missing("UCC_CONFIG_FILE", "/no/such/ucc.conf");
  EXPECT_THAT(stray_variables({}), testing::Contains(HasSubstr("/no/such/ucc.conf is ignored")));
}

TEST(Settings, DoNotShowTheSecret) {
  const ScopedVariable secret("TUTTI_SECRET", "open sesame");
  EXPECT_THAT(describe_settings(), HasSubstr("TUTTI_SECRET=(hidden)"));
}

TEST(Tune, WarnsOnceOfAUccAlgorithmThatIsLacking) {
  const Variables tune = {{"UCC_TL_CUDA_TUNE", "allgather:inf:@nvls#bcast:@nvls#reduce:@ring"}};
  EXPECT_THAT(tuning_of(tune).warnings,
              ElementsAre(R"(UCC_TL_CUDA_TUNE: unknown algorithm "nvls" at column 16; using the )"
                          "default",
                          HasSubstr("runs none of its term's collectives; using the default")));
  EXPECT_EQ(winner(map_of(tune), 8), "cuda/packet:inf");
}

TEST(TeamOption, TakesEntriesPartedBySemicolonsOrLines) {
  for (const char* option : {"cuda=allgather:@ring; shm=0", "SHM = 0\r\n\r\nCuda=allgather:@1\r\n",
                             "shm=0;nccl=inf:@anything;cuda=;cuda=allgather:@ring;"}) {
    EXPECT_EQ(canonical({{"tune", option}}, "the team's tune option"),
              "shm=0; cuda=allgather:@ring");
  }
}

TEST(TeamOption, RefusesABadEntry) {
  EXPECT_THAT(refusal("tune", "allgather:@ring"), HasSubstr("must begin with a transport"));
  EXPECT_THAT(refusal("tune", "shm=0; cude=1"), HasSubstr(R"(column 8; did you mean "cuda"?)"));
  EXPECT_THAT(refusal("tune", "shm=0\r\nnccl=4k"), HasSubstr(R"("4k" at line 2, column 6)"));
}

TEST(TransportList, TakesAllAListOrAllButAList) {
  const std::pair<const char*, const char*> cases[] = {
      {"all", "all"},           {"ALL\r\n", "all"},         {"cuda,shm", "^ucx"},
      {" Shm , cuda,", "^ucx"}, {"^ucx", "^ucx"},           {"^cuda,^shm", "^shm,cuda"},
      {"^self", "^self"},       {"^nccl,hier,mlx5", "all"}, {"ucp", "^shm,cuda"},
  };
  for (const auto& [list, expected] : cases)
    EXPECT_EQ(meaning(list, "TUTTI_TLS"), expected) << list;
}

TEST(TransportList, TakesUccsNames) {
  const Variables list = {{"UCC_TLS", "ucp,nccl,sharp"}};
  EXPECT_EQ(canonical(list, "TUTTI_TLS"), "^cuda");
  EXPECT_THAT(tuning_of(list).warnings, IsEmpty());
  EXPECT_EQ(canonical({{"UCC_TLS", "^ucp"}}, "TUTTI_TLS"), "^ucx");
}

TEST(TransportList, WarnsOfAWantedTransportThatTheBuildLacks) {
  EXPECT_THAT(tuning_of({{"TUTTI_TLS", "shm,nccl"}}).warnings,
              ElementsAre(R"(TUTTI_TLS: this build lacks "nccl" at column 5)"));
}

TEST(TransportList, RefusesABadList) {
  EXPECT_EQ(refusal("TUTTI_TLS", "shm,cdua"),
            R"(TUTTI_TLS: unknown transport "cdua" at column 5; did you mean "cuda"?)");
  EXPECT_THAT(refusal("UCC_TLS", "infiniband"), HasSubstr("this build has self, shm, cuda, ucx"));
  EXPECT_THAT(refusal("TUTTI_TLS", "shm,^cuda"), HasSubstr("is misplaced"));
  EXPECT_THAT(refusal("TUTTI_TLS", "^"), HasSubstr("names no transport"));
}

}  // namespace
}  // namespace tutti::test
