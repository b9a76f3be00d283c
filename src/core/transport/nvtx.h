// Marks a call for profilers, as an NVTX range such as "allgather 1 MiB cuda/direct". With no
// profiler attached, or in a build without NVTX, it makes no name.
#pragma once

#include <cstdint>
#include <span>

#include "core/transport/p2p_op.h"

namespace tutti {

class NvtxRange {
 public:
  // A launch begins and ends on one thread, so that profilers tie its kernels to it. Any thread may
  // drive a call that the host runs, and those calls need not nest.
  enum class Kind { launch, on_host };

  // Whether a profiler is attached, which is for good.
  static bool is_wanted();

  NvtxRange(Kind kind, std::string_view what, uint64_t bytes, std::string_view route);
  // For messages that go together, by one route.
  NvtxRange(Kind kind, std::span<const P2pOp* const> ops);
  NvtxRange(NvtxRange&&) = delete;
  ~NvtxRange();

 private:
  void begin(const char* name);

  [[maybe_unused]] Kind kind_;
  [[maybe_unused]] uint64_t id_ = 0;
};

}  // namespace tutti
