#include <gmock/gmock.h>

#include "report/team_description.h"
#include "tests/harness/environment.h"
#include "tests/topo/mock_nvml.h"
#include "tests/topo/scratch.h"
#include "topo/topology.h"

namespace tutti::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr unsigned long kSocket0 = 0x00ff;
constexpr unsigned long kSocket1 = 0xff00;

Node discover(MockBoard board, const char* library = kMockNvml) {
  const ScopedVariable machine("HWLOC_SYNTHETIC", "pack:2 numa:1 core:4 pu:2");
  mock_board() = std::move(board);
  Node node = discover_topology(library).nodes.at(0);
  EXPECT_EQ(mock_board().users, 0);
  return node;
}

TEST(Discover, ListsGpusInPciOrderWithTheirCpus) {
  const Node node = discover({{{0x9a, kSocket1}, {0x18, kSocket0}}});
  EXPECT_EQ(describe(Topology{{node}}).substr(describe(Topology{{node}}).find("):")),
            R"(): 2 sockets, 8 cores, 2 GPUs
  NUMA 0: CPUs 0-7
  NUMA 1: CPUs 8-15
  GPU 0: GPU-18, 0000:18:00.0, Mock "GPU", NUMA 0, CPUs 0-7
  GPU 1: GPU-9a, 0000:9a:00.0, Mock "GPU", NUMA 1, CPUs 8-15
  links      0     1
      0      .    P4
      1     P4     .
NVn: n NVLinks   SWn: n NVLinks to an NVSwitch   -: no peer access
Pn: PCIe, from P0 (one switch) to P4 (across NUMA nodes)
)");
}

TEST(Discover, CountsLanesToAnNvswitch) {
  MockBoard board;
  for (const int bus : {0x18, 0x2a, 0x3a}) {
    board.gpus.push_back({bus, kSocket0, std::vector(18, kToSwitch)});
  }
  board.gpus[2].lanes[5] = kInactive;
  const Node node = discover(board);
  EXPECT_EQ(node.link(0, 1), (Link{LinkKind::nvswitch, 18, kOneHostBridge}));
  EXPECT_EQ(node.link(2, 0), (Link{LinkKind::nvswitch, 17, kOneHostBridge}));
  EXPECT_THAT(node.notes, IsEmpty());
}

TEST(Discover, CountsDirectLanesAndHeedsPeerAccess) {
  const Node node = discover({.gpus = {{0x06, kSocket0, {0x85, 0x85, 0x15}},
                                       {0x07, kSocket0},
                                       {0x15, kSocket0, {kInactive, 0x06}},
                                       {0x85, kSocket1, {0x06, 0x06}}},
                              .no_writes = {{0x07, 0x85}}});
  EXPECT_EQ(node.link(0, 1), (Link{LinkKind::pcie, 0, kOneSwitch}));
  EXPECT_EQ(node.link(0, 2), (Link{LinkKind::nvlink, 1, kOneHostBridge}));
  EXPECT_EQ(node.link(0, 3), (Link{LinkKind::nvlink, 2, kAcrossNumaNodes}));
  EXPECT_EQ(node.link(3, 1).kind, LinkKind::none);
  EXPECT_EQ(node.link(3, 3).kind, LinkKind::same_gpu);
}

TEST(Discover, SurvivesAGuestWithNoNumaNodeAndLanesToNowhere) {
  const Node node = discover({{{0x05, ~0UL, {kToNowhere, kToNowhere, 0x77}}, {0x06, 0}}});
  EXPECT_EQ(node.gpus[0].cpus, "0-15");
  EXPECT_EQ(node.gpus[0].numa, -1);
  EXPECT_EQ(node.gpus[1].cpus, "");
  EXPECT_EQ(node.link(0, 1).kind, LinkKind::pcie);
  EXPECT_THAT(node.notes,
              ElementsAre(HasSubstr("3 NVLinks of the GPU at 0000:05:00.0 lead to no")));
}

TEST(Discover, NotesAMissingNvml) {
  const Node node = discover({}, "libno_such_nvml.so");
  EXPECT_EQ(node.cores, 8);
  EXPECT_THAT(describe(Topology{{node}}),
              HasSubstr("note: no GPU is listed, as NVML did not load: libno_such_nvml.so"));
  EXPECT_THAT(discover({}, "libm.so.6").notes, ElementsAre("nvmlInit_v2 failed: 13"));
}

TEST(Discover, NotesAFailingCallOnceAndKeepsWhatItCan) {
  const std::pair<std::string, size_t> cases[] = {{"nvmlInit_v2", 0},
                                                  {"nvmlDeviceGetCount_v2", 0},
                                                  {"nvmlDeviceGetUUID", 0},
                                                  {"nvmlDeviceGetPciInfo_v3", 0},
                                                  {"nvmlDeviceGetName", 2},
                                                  {"nvmlDeviceGetCpuAffinity", 2},
                                                  {"nvmlDeviceGetP2PStatus", 2},
                                                  {"nvmlDeviceGetNvLinkRemoteDeviceType", 2},
                                                  {"nvmlDeviceGetNvLinkRemotePciInfo_v2", 2},
                                                  {"nvmlDeviceGetTopologyCommonAncestor", 2}};
  for (const auto& [function, gpus] : cases) {
    const Node node =
        discover({.gpus = {{1, kSocket0, {2}}, {2, kSocket0, {1}}}, .failing = {function}});
    EXPECT_EQ(node.gpus.size(), gpus) << function;
    EXPECT_THAT(node.notes, Contains(function + " failed: Not Supported").Times(1));
  }
}

TEST(Discover, LeavesOutALostGpu) {
  const Node node = discover({{{.bus = 1, .lost = true}, {2, kSocket0}}});
  ASSERT_EQ(node.gpus.size(), 1U);
  EXPECT_EQ(node.gpus[0].uuid, "GPU-02");
  EXPECT_THAT(node.notes, Contains("the GPU that NVML numbers 0 is left out"));
}

TEST(Discover, GivesWhatAFileCanHold) {
  const Topology mock{{discover({{{1, kSocket0, {2, kToNowhere}}, {2, kSocket1, {1}}}})}};
  for (const Topology& each : {mock, discover_topology()}) {
    EXPECT_GT(each.nodes.at(0).cores, 0);
    EXPECT_EQ(describe(load_topology(ScratchFolder().write(to_json(each)))), describe(each));
  }
}

}  // namespace
}  // namespace tutti::test
