// What a graph that is being captured can take, for collectives and messages alike.
#pragma once

#include "core/enqueue/request.h"

namespace tutti {

inline Capture capture_of(const TeamView& team, tutti_stream_t stream) {
  Capture capture = team.device.gpu().capture_of(stream);
  capture.takes_events &= team.info.settings.graph_mixing;
  return capture;
}

// CUDA would refuse the graph only as it is instantiated, and give no reason.
inline void check_capture(const Request& request, const Route& route) {
  if (!request.capture.conditional || route.algorithm->is_kernel || route.algorithm->to_self)
    return;
  refuse(
      "{}: the body of a conditional node takes only kernels and copies, and this call goes by {}, "
      "which needs more; capture it outside the body",
      request.label().what, route.name);
}

}  // namespace tutti
