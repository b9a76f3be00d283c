// What libucc.so.1 exports, and the parts of it that only UCC's own tools use.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>

#include "contrib/ucc/internal.h"
#include "support/text.h"
#include "tests/harness/paths.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

TEST(DropInLibrary, HasEveryFunctionThatTheHeaderDeclares) {
  void* const library = dlopen(tool_path("../lib/tutti/libucc.so.1").c_str(), RTLD_NOW);
  ASSERT_TRUE(library) << dlerror();
  std::ifstream header(UCC_HEADER);
  int declared = 0;
  for (std::string line; std::getline(header, line);) {
    const size_t end = line.find('(');
    if (end == line.npos || !(line.starts_with("ucc_status_t") || line.starts_with("void") ||
                              line.starts_with("const")))
      continue;
    const size_t start = line.rfind("ucc_", end);
    EXPECT_TRUE(dlsym(library, line.substr(start, end - start).c_str())) << line;
    ++declared;
  }
  EXPECT_GE(declared, 30);
}

TEST(DropInLibrary, HasWhatUccsToolsImportBeyondTheHeader) {
  void* const library = dlopen(tool_path("../lib/tutti/libucc.so.1").c_str(), RTLD_NOW);
  ASSERT_TRUE(library) << dlerror();
  constexpr auto kNames =
      "dt_predefined_sizes ee_executor_finalize ee_executor_init ee_executor_start "
      "ee_executor_stop ee_executor_task_finalize ee_executor_task_post ee_executor_task_test "
      "ini_parse_file mc_alloc mc_available mc_free mc_memcpy mc_memset memory_type_names "
      "str_to_memunits";
  for (const std::string_view name : split(kNames, " "))
    EXPECT_TRUE(dlsym(library, fmt::format("ucc_{}", name).c_str())) << name;
  EXPECT_EQ(ucc_dt_predefined_sizes[UCC_DT_BFLOAT16 >> UCC_DATATYPE_SHIFT], 2);
  EXPECT_THAT(ucc_dt_predefined_sizes, testing::Each(testing::Gt(0)));
}

TEST(DropInLibrary, UccInfoRunsOnItAndPrintsTuttisSettings) {
#ifdef IS_SANITIZED
  GTEST_SKIP() << "it cannot load a sanitized library";
#endif
  const std::string program =
      std::filesystem::path(UCC_HEADER).parent_path() / "../../../bin/ucc_info";
  if (!std::filesystem::exists(program)) GTEST_SKIP() << "there is no " << program;
  const Outcome outcome =
      run({program, "-vcsA"},
          {{"LD_PRELOAD", tool_path("../lib/tutti/libucc.so.1")}, {"TUTTI_TLS", "shm"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::HasSubstr("TUTTI_TLS=shm"));
}

TEST(DropInLibrary, ReadsUccPerftestsCounts) {
  const auto read = [](const char* text) {
    size_t number = 0;
    return ucc_str_to_memunits(text, &number) == UCC_OK ? std::optional(number) : std::nullopt;
  };
  EXPECT_EQ(read("128"), 128);
  EXPECT_EQ(read("4k"), 4096);
  EXPECT_EQ(read(" 16 MB"), 16 << 20);
  for (const char* bad : {"", "k", "-1", "1.5M", "4x", "99999999999T"})
    EXPECT_FALSE(read(bad)) << bad;
}

TEST(DropInLibrary, ReadsUccPerftestsFilesOfPatterns) {
  const auto read = [](std::string text) {
    std::string seen;
    const auto note = [](void* all, const char* section, const char* name, const char* value) {
      *static_cast<std::string*>(all) += fmt::format("{}.{}={}|", section, name, value);
      return 1;
    };
    FILE* const file = fmemopen(text.data(), text.size(), "r");
    const int status = ucc_ini_parse_file(file, note, &seen);
    std::fclose(file);
    return status == 0 ? seen : "refused";
  };
  EXPECT_EQ(read("# two\n[collective]\r\ntype = ALLTOALLV ; only\n\ncounts = {\n  1, 2\n}"),
            "collective.type=ALLTOALLV|collective.counts={|collective.counts=1, 2|"
            "collective.counts=}|");
  EXPECT_EQ(read("[collective]\n1, 2\n"), "refused");
}

#ifdef TUTTI_UCC_MAPS_MEMORY
TEST(DropInLibrary, FreesTheHandleOfAMapButNotAPeersCopy) {
  ucc_mem_map_mem_h handle = nullptr;
  size_t bytes = 0;
  const ucc_mem_map_params_t nothing{};
  ASSERT_EQ(ucc_mem_map(nullptr, UCC_MEM_MAP_MODE_EXPORT, &nothing, &bytes, &handle), UCC_OK);
  std::string copy(static_cast<const char*>(handle), bytes);
  ucc_mem_map_mem_h imported = copy.data();
  EXPECT_EQ(ucc_mem_map(nullptr, UCC_MEM_MAP_MODE_IMPORT, &nothing, &bytes, &imported), UCC_OK);
  EXPECT_EQ(ucc_mem_unmap(&imported), UCC_OK);
  EXPECT_EQ(ucc_mem_unmap(&handle), UCC_OK);
  EXPECT_EQ(handle, nullptr);
}
#endif

}  // namespace
}  // namespace tutti::test
