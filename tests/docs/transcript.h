// Replays a file of tests/data/transcripts, from which the manual quotes its commands and output.
//
// A line that begins with "$ " is a command for sh. The lines up to the next are all that it writes
// to standard output, where "..." stands for any text. It has to exit with 0.
#pragma once

#include <gmock/gmock.h>

#include "tests/harness/process.h"
#include "tests/topo/scratch.h"

namespace tutti::test {

inline std::string as_regex(std::string_view output) {
  std::string regex;
  for (size_t at = 0; at < output.size(); ++at) {
    if (output.substr(at).starts_with("...")) {
      regex += ".*";
      at += 2;
      continue;
    }
    if (std::string_view(R"(\^$.|?*+()[{)").find(output[at]) != std::string::npos) regex += '\\';
    regex += output[at];
  }
  return regex;
}

// The commands run in a folder that has each example_NAME as ./NAME, and tests/data. `prelude` is
// shell code that goes before each.
inline void replay(const std::string& name, const std::string& prelude) {
  namespace fs = std::filesystem;
  const ScratchFolder scratch;
  const fs::path folder = scratch.path();
  const fs::path bin = own_binary().parent_path();
  for (const fs::directory_entry& file : fs::directory_iterator(bin)) {
    constexpr std::string_view kPrefix = "example_";
    const std::string stem = file.path().filename();
    if (stem.starts_with(kPrefix)) fs::create_symlink(file, folder / stem.substr(kPrefix.size()));
  }
  fs::create_directory(folder / "tests");
  fs::create_symlink(data_path(""), folder / "tests/data");

  const std::string script = "cd \"$1\" && PATH=$2:$PATH && " + prelude + " && eval \"$3\"";
  const std::string text = contents_of(data_path("transcripts/" + name));
  ASSERT_THAT(text, testing::StartsWith("$ "));
  for (size_t at = 0; at < text.size();) {
    const size_t output = text.find('\n', at) + 1;
    const size_t next = std::min(text.find("\n$ ", at), text.size() - 1) + 1;
    const std::string command = text.substr(at + 2, output - at - 2);
    const Outcome outcome = run({"sh", "-c", script, "sh", folder, bin, command});
    EXPECT_EQ(outcome.status, 0) << command << outcome.err;
    EXPECT_THAT(outcome.out, testing::MatchesRegex(as_regex(text.substr(output, next - output))))
        << command << outcome.err;
    at = next;
  }
}

}  // namespace tutti::test
