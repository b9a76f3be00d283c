// What the manual shows on host memory is what the programs print.
#include "tests/docs/transcript.h"

namespace tutti::test {
namespace {

constexpr const char* kHideGpus = "export CUDA_VISIBLE_DEVICES=";

TEST(Manual, TheExamplesPrintWhatItShows) { replay("examples.txt", kHideGpus); }

TEST(Manual, TheFailingExamplesPrintWhatItShows) { replay("failures.txt", kHideGpus); }

TEST(Manual, TheToolsPrintWhatItShows) { replay("tools.txt", kHideGpus); }

}  // namespace
}  // namespace tutti::test
