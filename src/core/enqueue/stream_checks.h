// What a caller's stream and buffers have to fit, for collectives and send/recv alike. The checks
// throw TUTTI_ERROR_ARGUMENT before anything is issued.
#pragma once

#include "core/enqueue/request.h"

namespace tutti {

// `owner` is the GPU of `thing`, and `device` the team's. Either is negative where there is none.
inline void check_gpu(std::string_view call, std::string_view thing, int owner, int device) {
  if (owner < 0 || device < 0 || owner == device) return;
  refuse("{}: {} is on GPU {}, and the team uses GPU {}", call, thing, owner, device);
}

inline void check_stream(const Request& request, int device) {
  if (!request.on_stream()) return;
  if (request.context.foreign) {
    refuse(
        "{}: the stream belongs to a context made by cuCtxCreate; Tutti runs in a GPU's primary "
        "context and its green contexts",
        request.label().what);
  }
  check_gpu(request.label().what, "the stream", request.context.ordinal, device);
}

// Also notes the capture in the request. CUDA would refuse the graph only as it is instantiated,
// and give no reason.
inline void check_capture(const TeamState& team, Request& request, const Route* route) {
  request.capture = team.device.gpu().capture_of(request.stream);
  request.capture.takes_events &= team.info.settings.graph_mixing;
  if (!request.capture.conditional || !route || route->algorithm->is_kernel ||
      route->algorithm->to_self)
    return;
  refuse(
      "{}: the body of a conditional node takes only kernels and copies, and this call goes by {}, "
      "which needs more; capture it outside the body",
      request.label().what, route->name);
}

}  // namespace tutti
