#include "core/transport/nvtx.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

#include "support/text.h"

namespace tutti {
namespace {

// Null where no profiler is attached.
nvtxDomainHandle_t nvtx_domain() {
  static auto* const domain = nvtxDomainCreateA("Tutti");
  return domain;
}

std::string range_name(std::span<const P2pOp* const> ops) {
  size_t count = 0;
  uint64_t bytes = 0;
  for (const P2pOp* op : ops) {
    count += op->messages.size();
    for (const Message& each : op->messages) bytes += each.extent.bytes;
  }
  const P2pOp& first = *ops.front();
  const std::string what = count > 1     ? fmt::format("{} messages", count)
                           : first.sends ? "send"
                                         : "recv";
  return fmt::format("{} {} {}", what, format_bytes(bytes), first.route);
}

}  // namespace

bool NvtxRange::is_wanted() { return nvtx_domain() != nullptr; }

NvtxRange::NvtxRange(Kind kind, std::string_view what, uint64_t bytes, std::string_view route)
    : kind_(kind) {
  if (nvtx_domain()) begin(fmt::format("{} {} {}", what, format_bytes(bytes), route).c_str());
}

NvtxRange::NvtxRange(Kind kind, std::span<const P2pOp* const> ops) : kind_(kind) {
  if (nvtx_domain()) begin(range_name(ops).c_str());
}

void NvtxRange::begin(const char* name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  if (kind_ == Kind::launch) {
    nvtxDomainRangePushEx(nvtx_domain(), &event);
  } else {
    id_ = nvtxDomainRangeStartEx(nvtx_domain(), &event);
  }
}

NvtxRange::~NvtxRange() {
  if (!nvtx_domain()) return;
  if (kind_ == Kind::launch) {
    nvtxDomainRangePop(nvtx_domain());
  } else {
    nvtxDomainRangeEnd(nvtx_domain(), id_);
  }
}

}  // namespace tutti
#else
namespace tutti {

bool NvtxRange::is_wanted() { return false; }
NvtxRange::NvtxRange(Kind kind, std::string_view /*what*/, uint64_t /*bytes*/,
                     std::string_view /*route*/)
    : kind_(kind) {}
NvtxRange::NvtxRange(Kind kind, std::span<const P2pOp* const> /*ops*/) : kind_(kind) {}
NvtxRange::~NvtxRange() = default;

}  // namespace tutti
#endif
