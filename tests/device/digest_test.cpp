// Kernels compare all of a call's digest.
#include "tests/device/device.h"
#include "tests/harness/digests.h"

namespace tutti::test {
namespace {

using DeviceDigest = DeviceTest;

TEST_F(DeviceDigest, ScalesAndPermutedCountsAreAMismatch) {
  on_devices(2, [](Rank& rank) {
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      expect_scales_mismatch(rank, Rank::join(options), 128, 419, device_memory());
    });
    expect_permuted_counts_mismatch(rank, TUTTI_ALLGATHERV, device_memory());
    expect_permuted_counts_mismatch(rank, TUTTI_REDUCE_SCATTERV, device_memory());
  });
}

}  // namespace
}  // namespace tutti::test
