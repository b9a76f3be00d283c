// NICs, and machines that hwloc's XML describes.
#include <gmock/gmock.h>

#include "report/team_description.h"
#include "support/error.h"
#include "tests/harness/environment.h"
#include "tests/topo/scratch.h"
#include "topo/topology.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Writes the objects of a made-up server, as lstopo would.
class Server {
 public:
  std::string gpu(int bus) {
    return device(bus, "0302 [10de:2330]",
                  fmt::format(R"(<object type="OSDev" gp_index="{0}" name="nvml{0}" osdev_type="1">
<info name="NVIDIAUUID" value="GPU-{0}"/><info name="GPUModel" value="H100"/></object>)",
                              1000 + bus));
  }
  std::string nic(int bus, const char* name, int state = 4) {
    return device(bus, "0207 [15b3:1021]",
                  fmt::format(R"(<object type="OSDev" gp_index="{}" name="{}" osdev_type="3">
<info name="Port1State" value="{}"/></object>)",
                              ++objects_, name, state));
  }
  // A root port, and a switch with a port for each device.
  std::string behind_switch(const std::vector<std::string>& devices) {
    return bridge("1",
                  bridge("1", join(devices, "", [&](auto& each) { return bridge("1", each); })));
  }
  std::string host_bridge(const std::string& below) { return bridge("0", below); }

  std::string with_sockets(const std::string& first, const std::string& second,
                           const std::string& more = "") {
    const auto socket = [&](int index, const std::string& devices) {
      const int bit = 1 << index;
      return object("Package", index, bit,
                    object("NUMANode", index, bit, "") + object("PU", index, bit, "") + devices);
    };
    return R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">)" +
           object("Machine", 0, 3, socket(0, first) + socket(1, second)) + more + "</topology>\n";
  }

 private:
  std::string object(const char* type, int index, int bits, const std::string& inside) {
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" gp_index="{2}" cpuset="{3:#x}" )"
        R"(complete_cpuset="{3:#x}" nodeset="{3:#x}" complete_nodeset="{3:#x}">{4}</object>)",
        type, index, ++objects_, bits, inside);
  }
  std::string bridge(const char* upstream, const std::string& below) {
    return fmt::format(R"(<object type="Bridge" gp_index="{}" bridge_type="{}-1" )"
                       R"(bridge_pci="0000:[00-ff]">{}</object>)",
                       ++objects_, upstream, below);
  }
  std::string device(int bus, const char* kind, const std::string& inside) {
    return fmt::format(R"(<object type="PCIDev" gp_index="{}" pci_busid="0000:{:02x}:00.0" )"
                       R"(pci_type="{} [0000:0000] a1">{}</object>)",
                       ++objects_, bus, kind, inside);
  }

  int objects_ = 0;
};

// Two GPUs share a switch with two NICs, a third has one that is down, and a fourth has only a
// storage NIC on its socket.
std::string made_up_server(const std::string& more = "") {
  Server s;
  return s.with_sockets(
      s.host_bridge(s.behind_switch({s.gpu(1), s.gpu(2), s.nic(3, "mlx5_0"), s.nic(4, "mlx5_1")})),
      s.host_bridge(s.behind_switch({s.gpu(5), s.nic(6, "mlx5_2", 1)}) +
                    s.behind_switch({s.nic(7, "mlx5_3")})) +
          s.host_bridge(s.behind_switch({s.gpu(8)})) +
          s.host_bridge(s.behind_switch({s.nic(9, "mlx5_4")})),
      more);
}

Topology load_text(const std::string& text) { return load_topology(ScratchFolder().write(text)); }

std::string why_refused(const std::string& text) try {
  load_text(text);
  return "accepted";
} catch (const Error& error) {
  return error.what();
}

TEST(Nics, EachGpuTakesItsShareOfTheNearestThatAreUp) {
  const Topology topology = load_text(made_up_server());
  const Node& node = topology.nodes.at(0);
  std::vector<std::string> taken;
  taken.reserve(node.gpus.size());
  for (size_t gpu = 0; gpu < node.gpus.size(); ++gpu)
    taken.push_back(join(node.nics_of(gpu), ",", [&](size_t nic) { return node.nics[nic].name; }));
  EXPECT_THAT(taken, ElementsAre("mlx5_0:1", "mlx5_1:1", "mlx5_3:1", "mlx5_3:1,mlx5_4:1"));
  EXPECT_THAT(node.nics.at(2).distances,
              ElementsAre(kAcrossNumaNodes, kAcrossNumaNodes, kOneHostBridge, kOneNumaNode));
  EXPECT_THAT(describe(topology),
              HasSubstr("GPU 1: GPU-1002, 0000:02:00.0, H100, NUMA 0, CPUs 0, NIC mlx5_1:1 (P0)"));
  EXPECT_EQ(describe(load_text(to_json(topology))), describe(topology));
}

TEST(Nics, OfThisMachineComeFromHwloc) {
  const ScratchFolder folder;
  const ScopedVariable stand_in("HWLOC_XMLFILE", folder.write(made_up_server()));
  EXPECT_THAT(describe(discover_topology("no_such_nvml")), HasSubstr("NIC mlx5_4:1: 0000:09:00.0"));
}

TEST(Nics, InAFileGoByItsOrderOfGpusAndAreChecked) {
  const auto file = [](const char* nics) {
    return fmt::format(
        R"({{"nodes": [{{"nics": [{}], "gpus": [{{"uuid": "GPU-b", "pci": "0:2:0.0"}},
                                                      {{"uuid": "GPU-a", "pci": "0:1:0.0"}}]}}]}})",
        nics);
  };
  EXPECT_THAT(load_text(file(R"({"name": "a:1", "pci": "0:3:0.0", "distances": [0, 4]})"))
                  .nodes[0]
                  .nics.at(0)
                  .distances,
              ElementsAre(4, 0));
  EXPECT_THAT(why_refused(file(R"({"name": "a:1", "pci": "0:3:0.0", "distances": [0]})")),
              HasSubstr(R"(must list 2 "distances")"));
}

TEST(HwlocXml, GivesTheNvLinksOrSaysThatItHasNone) {
  const Topology linked = load_text(made_up_server(
      R"(<distances2hetero nbobjs="2" kind="9" name="NVLinkBandwidth">
<indexes length="22">OSDev:1001 OSDev:1005 </indexes>
<u64values length="18">0 100000 100000 0 </u64values></distances2hetero>)"));
  EXPECT_EQ(linked.nodes[0].link(0, 2), (Link{LinkKind::nvlink, 4, kAcrossNumaNodes}));
  EXPECT_EQ(linked.nodes[0].link(0, 1), (Link{LinkKind::pcie, 0, kOneSwitch}));
  EXPECT_THAT(load_text("\xef\xbb\xbf\n" + made_up_server()).nodes[0].notes,
              ElementsAre(HasSubstr("no NVLinks")));
}

TEST(HwlocXml, AnyOtherIsRefusedByItsName) {
  const std::pair<std::string, const char*> cases[] = {
      {R"(<system version="1"><cpu numaid="0"/></system>)", "NCCL's topology XML"},
      {made_up_server().substr(0, 500), "hwloc's XML, but damaged"},
      {"<html/>", "XML of an unknown kind"}};
  for (const auto& [text, words] : cases)
    EXPECT_THAT(why_refused(text), testing::AllOf(HasSubstr(words), HasSubstr("--save")));
}

}  // namespace
}  // namespace tutti::test
