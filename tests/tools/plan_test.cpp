// What the launcher works out before it starts a rank.
#include <gmock/gmock.h>

#include "tools/run/binding.h"
#include "tools/run/gpus.h"
#include "tools/run/port.h"

namespace tutti::launcher {
namespace {

using Shares = std::vector<Cpus>;

// Two sockets of four cores, with threads n and n + 8.
const Shares kCores = {{0, 8}, {1, 9}, {2, 10}, {3, 11}, {4, 12}, {5, 13}, {6, 14}, {7, 15}};
const Cpus kLeft = parse_cpus("0-3,8-11");
const Cpus kRight = parse_cpus("4-7,12-15");

TEST(CpuList, ReadsRangesAndSingles) {
  EXPECT_EQ(parse_cpus("0-2,5,4000-4001"), (Cpus{0, 1, 2, 5, 4000, 4001}));
  for (const char* bad : {"", "3-1", "-1", "1-", "0,x", "0-2000000000"}) {
    EXPECT_EQ(parse_cpus(bad), Cpus{}) << bad;
  }
}

TEST(Binding, GivesWholeCoresNearEachGpu) {
  EXPECT_EQ(assign_cpus(kCores, {kLeft, kRight, kLeft, kRight}),
            (Shares{{0, 1, 8, 9}, {4, 5, 12, 13}, {2, 3, 10, 11}, {6, 7, 14, 15}}));
}

TEST(Binding, KeepsSharesEqual) {
  EXPECT_EQ(assign_cpus(kCores, Shares(3, kLeft)), (Shares{{0, 8}, {1, 9}, {2, 10}}));
}

TEST(Binding, SplitsCoresOnlyWhenRanksOutnumberThem) {
  EXPECT_EQ(assign_cpus(kCores, Shares(5, kLeft)), (Shares{{0}, {8}, {1}, {9}, {2}}));
}

TEST(Binding, StaysWithinTheCpuset) {
  EXPECT_EQ(assign_cpus({{1}, {3, 11}, {6}}, {kLeft, kRight}), (Shares{{1, 3, 11}, {6}}));
}

TEST(Binding, DropsNearnessWhenAGpuHasNoAllowedCpu) {
  EXPECT_EQ(assign_cpus({{0, 8}, {1, 9}}, {kLeft, kRight}), (Shares{{0, 8}, {1, 9}}));
}

TEST(Binding, KeepsSharesDisjointWhenNeighbourhoodsOverlap) {
  EXPECT_EQ(assign_cpus(kCores, {{}, kLeft}), (Shares{kLeft, kRight}));
}

TEST(Binding, IsOffWhenRanksOutnumberCpus) { EXPECT_EQ(assign_cpus(kCores, Shares(17)), Shares{}); }

const std::vector<Gpu> kAlike = {
    {"GPU-aa1", "H100", {0}}, {"GPU-aa2", "H100", {1}}, {"GPU-bb3", "H100", {2}}};

Shares nearby(const std::vector<Gpu>& all, const char* list, const char* order = nullptr) {
  Shares cpus;
  for (const Gpu& gpu : visible_gpus(all, list, order)) cpus.push_back(gpu.nearby);
  return cpus;
}

TEST(VisibleGpus, FollowTheListByIndexOrUuid) {
  EXPECT_EQ(nearby(kAlike, nullptr), (Shares{{0}, {1}, {2}}));
  EXPECT_EQ(nearby(kAlike, "2, 0"), (Shares{{2}, {0}}));
  EXPECT_EQ(nearby(kAlike, "GPU-b,GPU-aa2"), (Shares{{2}, {1}}));
}

TEST(VisibleGpus, EndAtTheFirstBadEntry) {
  EXPECT_EQ(nearby(kAlike, "1,-1,0"), (Shares{{1}}));
  EXPECT_EQ(nearby(kAlike, "1,3,0"), (Shares{{1}}));
  for (const char* none : {"", "GPU-aa", "MIG-aa1", "0,0"}) {
    EXPECT_EQ(nearby(kAlike, none), Shares{}) << none;
  }
}

TEST(VisibleGpus, OfMixedModelsAreKnownOnlyByUuidOrInPciOrder) {
  const std::vector<Gpu> mixed = {{"GPU-a", "T400", {0}}, {"GPU-b", "H100", {1}}};
  EXPECT_EQ(nearby(mixed, nullptr), Shares(2));
  EXPECT_EQ(nearby(mixed, "1"), Shares(1));
  EXPECT_EQ(nearby(mixed, "1", "PCI_BUS_ID"), (Shares{{1}}));
  EXPECT_EQ(nearby(mixed, "GPU-b"), (Shares{{1}}));
}

// Among 500 ports that the kernel picks freely, some repeat almost every time.
TEST(Ports, DifferWhileTheyAreClaimed) {
  std::vector<Port> ports;
  std::set<int> numbers;
  for (int i = 0; i < 500; ++i) numbers.insert(ports.emplace_back(claim_port()).number);
  EXPECT_EQ(numbers.size(), 500);
}

}  // namespace
}  // namespace tutti::launcher
