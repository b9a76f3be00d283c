// Tutti's own declarations of NCCL against the real header and library.
#include <gmock/gmock.h>

#include "tl/nccl/library.h"

#if defined(TUTTI_WITH_CUDA) && __has_include(<nccl.h>)
#include <dlfcn.h>
#include <nccl.h>
#endif

namespace tutti::test {
namespace {

#ifdef NCCL_VERSION_CODE

TEST(NcclAbi, NumbersAndLayoutsAreTheHeaders) {
  using namespace nccl;
  using testing::ElementsAre;
  using Numbers = std::vector<int>;
  EXPECT_THAT(Numbers({kSuccess, kRemoteError, kInProgress, kScalarOnHost}),
              ElementsAre(ncclSuccess, ncclRemoteError, ncclInProgress, ncclScalarHostImmediate));
  EXPECT_THAT(Numbers({kSum, kProd, kMax, kMin, kAvg}),
              ElementsAre(ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg));
  EXPECT_THAT(Numbers({kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kFloat16, kFloat32,
                       kFloat64, kBfloat16}),
              ElementsAre(ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64,
                          ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16));
  EXPECT_EQ(sizeof(UniqueId), sizeof(ncclUniqueId));

  const Config ours{.max_blocks = 7};
  ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  theirs.size = offsetof(ncclConfig_t, netName) + sizeof theirs.netName;
  theirs.version = NCCL_VERSION(2, 18, 0);
  theirs.blocking = 1;
  theirs.maxCTAs = 7;
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(&ours), sizeof ours),
            std::string_view(reinterpret_cast<const char*>(&theirs), theirs.size));
}

TEST(NcclAbi, TheLibraryHasEveryFunctionAndItsErrorsAreQuoted) {
  if (!dlopen("libnccl.so.2", RTLD_NOW)) GTEST_SKIP() << dlerror();
  const nccl::Library library = nccl::load_library("libnccl.so.2");
  EXPECT_THAT([&] { library.check(library.group_end(), "end a group"); },
              testing::ThrowsMessage<std::exception>(
                  testing::StartsWith("NCCL cannot end a group: invalid usage")));
}

#else

TEST(NcclAbi, NeedsTheHeader) { GTEST_SKIP() << "this build has no CUDA, or no nccl.h"; }

#endif

// Another thread may be reading it.
TEST(NcclGraphRegister, IsSetWithoutTouchingTheProgramsListOfVariables) {
  unsetenv("NCCL_GRAPH_REGISTER");
  for (int round = 0; round < 2; ++round) {
    char** const list = environ;
    size_t length = 0;
    while (list[length]) ++length;
    {
      const nccl::NoGraphRegistration unregistered;
      EXPECT_STREQ(getenv("NCCL_GRAPH_REGISTER"), "0");
      EXPECT_EQ(list[length], nullptr);
    }
    EXPECT_EQ(environ, list);
    EXPECT_EQ(getenv("NCCL_GRAPH_REGISTER"), nullptr);
    setenv("A_TEST_VARIABLE", "before", 1);
  }
  for (const char* name : {"A_TEST_VARIABLE", "ANOTHER_TEST_VARIABLE"}) {
    {
      const nccl::NoGraphRegistration unregistered;
      setenv(name, "meanwhile", 1);
    }
    EXPECT_EQ(getenv("NCCL_GRAPH_REGISTER"), nullptr);
    EXPECT_STREQ(getenv(name), "meanwhile");
    unsetenv(name);
  }
  {
    const nccl::NoGraphRegistration unregistered;
    setenv("NCCL_GRAPH_REGISTER", "1", 1);
  }
  EXPECT_STREQ(getenv("NCCL_GRAPH_REGISTER"), "1");
  unsetenv("NCCL_GRAPH_REGISTER");
  const nccl::NoGraphRegistration unregistered;
  EXPECT_STREQ(getenv("NCCL_GRAPH_REGISTER"), "0");
}

}  // namespace
}  // namespace tutti::test
