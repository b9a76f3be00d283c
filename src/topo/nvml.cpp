#include "topo/nvml.h"

#include <algorithm>
#include <climits>

#include "support/error.h"
#include "support/os.h"
#include "topo/nvml_abi.h"

namespace tutti {
namespace {

// Twice what today's GPUs have. NVML refuses the numbers that a GPU lacks.
constexpr unsigned kMaxLanes = 36;
constexpr unsigned kCpuMaskWords = 4096 / (sizeof(unsigned long) * CHAR_BIT);

class Nvml {
 public:
  Nvml(const char* path, std::vector<std::string>& notes)
      : library_(path, TUTTI_ERROR_SYSTEM, "no GPU is listed, as NVML did not load: {}"),
        notes_(notes) {}

  // The arguments' types make the function's signature, so they have to be exactly NVML's.
  template <class... Args>
  nvml::Status status_of(const char* name, Args... args) const {
    nvml::Status (*const function)(Args...) = library_.find(name);
    return function != nullptr ? function(args...) : nvml::kFunctionNotFound;
  }

  template <class... Args>
  bool call(const char* name, Args... args) {
    return check(name, status_of(name, args...));
  }

  bool check(const char* name, nvml::Status status) {
    if (status == nvml::kSuccess) return true;
    const char* (*const text)(nvml::Status) = library_.find("nvmlErrorString");
    note(fmt::format("{} failed: {}", name, text ? text(status) : std::to_string(status)));
    return false;
  }

  void note(std::string text) {
    if (std::ranges::find(notes_, text) == notes_.end()) notes_.push_back(std::move(text));
  }

 private:
  SharedLibrary library_;
  std::vector<std::string>& notes_;
};

struct NvmlGpu {
  nvml::Device device = nullptr;
  GpuInfo info;
  int switch_lanes = 0;
  std::vector<std::string> lane_ends;  // the PCI address at the far end of each other lane
};

std::string read_text(Nvml& library, const char* function, nvml::Device device) {
  char text[nvml::kTextBytes + 1] = {};
  return library.call(function, device, &text[0], nvml::kTextBytes) ? text : "";
}

void read_lanes(Nvml& library, NvmlGpu& gpu) {
  for (unsigned lane = 0; lane < kMaxLanes; ++lane) {
    int state = 0;
    const auto status = library.status_of("nvmlDeviceGetNvLinkState", gpu.device, lane, &state);
    if (status == nvml::kNotSupported || status == nvml::kInvalidArgument) continue;
    if (!library.check("nvmlDeviceGetNvLinkState", status) || state != nvml::kLinkActive) continue;

    // A virtual machine cannot see a switch's PCI address, so the type is asked first.
    int type = 0;
    nvml::PciInfo end{};
    if (library.call("nvmlDeviceGetNvLinkRemoteDeviceType", gpu.device, lane, &type) &&
        type == nvml::kRemoteIsSwitch) {
      ++gpu.switch_lanes;
    } else if (library.call("nvmlDeviceGetNvLinkRemotePciInfo_v2", gpu.device, lane, &end)) {
      gpu.lane_ends.push_back(pci_address(end.domain, end.bus, end.device));
    } else {
      gpu.lane_ends.emplace_back();
    }
  }
}

// False if the GPU cannot be identified.
bool query_gpu(Nvml& library, unsigned index, NvmlGpu& gpu) {
  nvml::PciInfo pci{};
  if (!library.call("nvmlDeviceGetHandleByIndex_v2", index, &gpu.device) ||
      !library.call("nvmlDeviceGetPciInfo_v3", gpu.device, &pci))
    return false;
  gpu.info.uuid = read_text(library, "nvmlDeviceGetUUID", gpu.device);
  if (gpu.info.uuid.empty()) return false;
  gpu.info.pci = pci_address(pci.domain, pci.bus, pci.device);
  gpu.info.name = read_text(library, "nvmlDeviceGetName", gpu.device);
  read_lanes(library, gpu);
  return true;
}

std::vector<NvmlGpu> query_gpus(Nvml& library) {
  std::vector<NvmlGpu> gpus;
  unsigned count = 0;
  if (!library.call("nvmlDeviceGetCount_v2", &count)) return gpus;
  for (unsigned index = 0; index < count; ++index) {
    if (query_gpu(library, index, gpus.emplace_back())) continue;
    gpus.pop_back();
    library.note(fmt::format("the GPU that NVML numbers {} is left out", index));
  }
  std::ranges::sort(gpus, pci_before, [](const NvmlGpu& each) { return each.info.pci; });
  return gpus;
}

// Where NVML cannot tell, access is assumed: a team probes each link before it uses it.
bool denies_access(Nvml& library, const NvmlGpu& from, const NvmlGpu& to, int operation) {
  int answer = nvml::kPeerOk;
  return library.call("nvmlDeviceGetP2PStatus", from.device, to.device, operation, &answer) &&
         answer != nvml::kPeerOk && answer != nvml::kPeerUnknown;
}

Link read_link(Nvml& library, const NvmlGpu& from, const NvmlGpu& to) {
  Link link{.kind = LinkKind::pcie, .distance = kAcrossNumaNodes};
  if (int level = 0;
      library.call("nvmlDeviceGetTopologyCommonAncestor", from.device, to.device, &level)) {
    link.distance = std::clamp<int>(level / nvml::kAncestorStep - 1, kOneSwitch, kAcrossNumaNodes);
  }
  if (denies_access(library, from, to, nvml::kPeerRead) ||
      denies_access(library, from, to, nvml::kPeerWrite)) {
    link.kind = LinkKind::none;
  } else if (from.switch_lanes > 0 && to.switch_lanes > 0) {
    link.kind = LinkKind::nvswitch;
    link.lanes = from.switch_lanes;
  } else if (const auto lanes = std::ranges::count(from.lane_ends, to.info.pci); lanes > 0) {
    link.kind = LinkKind::nvlink;
    link.lanes = lanes;
  }
  return link;
}

}  // namespace

std::vector<CpuMask> discover_gpus(const char* nvml_library, Node& node) try {
  Nvml library(nvml_library, node.notes);
  if (!library.call("nvmlInit_v2")) return {};
  std::vector<CpuMask> masks;
  const std::vector<NvmlGpu> gpus = query_gpus(library);
  for (const NvmlGpu& gpu : gpus) {
    node.gpus.push_back(gpu.info);
    CpuMask& mask = masks.emplace_back(kCpuMaskWords);
    if (!library.call("nvmlDeviceGetCpuAffinity", gpu.device, kCpuMaskWords, mask.data()))
      mask.clear();
    auto loose = std::ssize(gpu.lane_ends);
    for (const NvmlGpu& other : gpus) loose -= std::ranges::count(gpu.lane_ends, other.info.pci);
    if (loose > 0) {
      library.note(fmt::format("{} NVLinks of the GPU at {} lead to no GPU or switch in sight",
                               loose, gpu.info.pci));
    }
  }
  node.clear_links();
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      const Link there = read_link(library, gpus[a], gpus[b]);
      node.set_link(a, b, worse_of(there, read_link(library, gpus[b], gpus[a])));
    }
  }
  library.status_of("nvmlShutdown");
  return masks;
} catch (const Error& not_loaded) {
  node.notes.emplace_back(not_loaded.what());
  return {};
}

std::optional<GpuThrottling> read_throttling(const char* nvml_library,
                                             const std::string& uuid) try {
  std::vector<std::string> notes;
  Nvml library(nvml_library, notes);
  if (!library.call("nvmlInit_v2")) return std::nullopt;
  nvml::Device gpu = nullptr;
  GpuThrottling found;
  unsigned long long bits = 0;
  const bool knows =
      library.call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &gpu) &&
      library.call("nvmlDeviceGetClockInfo", gpu, nvml::kSmClock, &found.mhz) &&
      library.call("nvmlDeviceGetMaxClockInfo", gpu, nvml::kSmClock, &found.highest_mhz) &&
      library.call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu, &bits);
  library.status_of("nvmlShutdown");
  for (const auto& [mask, name] : {std::pair{nvml::kClockSetting, "a clock setting"},
                                   {nvml::kPower, "its power limit"},
                                   {nvml::kHeat, "heat"},
                                   {nvml::kHardwareSlowdown, "a hardware slowdown"}}) {
    if ((bits & mask) != 0) found.reasons.emplace_back(name);
  }
  return knows ? std::optional(found) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace tutti
