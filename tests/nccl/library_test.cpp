// The built libnccl.so.2 beside the real one.
#include <dlfcn.h>
#include <nccl.h>

#include <filesystem>
#include <iterator>
#include <set>
#include <sstream>

#include "tests/harness/paths.h"
#include "tests/harness/process.h"
#include "tests/harness/ranks.h"
#include "tl/nccl/library.h"

namespace tutti::test {
namespace {

const std::string& drop_in_path() {
  static const std::string path = tool_path("../lib/tutti/libnccl.so.2");
  return path;
}

// That of the header which the build has used, or "".
std::string real_path() {
  const auto prefix = std::filesystem::canonical(NCCL_HEADER).parent_path().parent_path();
  for (const char* folder : {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
    if (exists(prefix / folder / "libnccl.so.2")) return prefix / folder / "libnccl.so.2";
  }
  return "";
}

std::set<std::string> exports_of(const std::string& path) {
  std::istringstream names(
      run({"nm", "--dynamic", "--defined-only", "--format=just-symbols", path}).out);
  return {std::istream_iterator<std::string>(names), {}};
}

// NCCL 2.32 has 97 functions, and a second name for all but one.
TEST(NcclDropInLibrary, ExportsWhatTheRealOneDoesAndNothingElse) {
  std::set<std::string> own = exports_of(drop_in_path());
  EXPECT_EQ(own.erase("tutti_real_nccl_path"), 1);
  EXPECT_EQ(own.size(), 97 + 96);
  if (real_path().empty()) GTEST_SKIP() << "there is no libnccl.so.2 beside " NCCL_HEADER;
  const std::set<std::string> real = exports_of(real_path());
  EXPECT_GT(real.size(), 50);
  if (NCCL_MINOR <= 32) EXPECT_THAT(real, testing::IsSubsetOf(own));
}

// As under CuPy, the program has loaded the real one, whose calls of itself lead to the drop-in.
TEST(NcclDropInLibrary, FindsTheRealOneAndKeepsTheTwoApart) {
  if (real_path().empty()) GTEST_SKIP() << "there is no libnccl.so.2 beside " NCCL_HEADER;
  on_processes(1, [](Rank& /*process*/) {
    void* const own = dlopen(drop_in_path().c_str(), RTLD_NOW | RTLD_GLOBAL);
    ASSERT_TRUE(own) << dlerror();
    void* const real = dlopen(real_path().c_str(), RTLD_NOW);
    ASSERT_TRUE(real) << dlerror();
    const nccl::Library transports = nccl::load_library("libnccl.so.2");
    EXPECT_EQ(reinterpret_cast<void*>(transports.allreduce), dlsym(real, "ncclAllReduce"));
    EXPECT_EQ(transports.version, NCCL_VERSION_CODE);

    // NCCL's ncclBcast calls its ncclBroadcast, and the drop-in would note the error.
    reinterpret_cast<decltype(&ncclBcast)>(dlsym(real, "ncclBcast"))(nullptr, 1, ncclInt, 0,
                                                                     nullptr, nullptr);
    EXPECT_STREQ(
        reinterpret_cast<decltype(&ncclGetLastError)>(dlsym(own, "ncclGetLastError"))(nullptr), "");
  });
}

}  // namespace
}  // namespace tutti::test
