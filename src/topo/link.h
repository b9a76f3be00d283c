// How one GPU reaches another.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace tutti {

// From worst to best.
enum class LinkKind : uint8_t {
  none,  // no peer access
  pcie,
  nvlink,
  nvswitch,
  same_gpu,
};

// Saved topologies hold these names, so they never change.
inline constexpr auto kLinkKindNames =
    std::to_array<std::string_view>({"none", "pcie", "nvlink", "nvswitch", "same_gpu"});
constexpr std::string_view name_of(LinkKind kind) { return kLinkKindNames[static_cast<int>(kind)]; }

// The values of Link::distance, which saved topologies hold too.
enum PcieDistance : uint8_t {
  kOneSwitch,
  kSeveralSwitches,
  kOneHostBridge,
  kOneNumaNode,
  kAcrossNumaNodes,
};

struct Link {
  LinkKind kind = LinkKind::none;
  uint8_t lanes = 0;     // NVLinks between the two, or to the switch
  uint8_t distance = 0;  // over PCIe: 0 for one switch, more for each bridge or socket crossed

  bool operator==(const Link&) const = default;
};

// What is left of a link that its two ends see as `a` and as `b`.
Link worse_of(Link a, Link b);
// As "nvlink x2".
std::string to_string(Link link);

}  // namespace tutti
