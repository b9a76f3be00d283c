// Reads UCX's description of an endpoint. It has a line for each lane, with the transport and its
// uses, as
//
//     #   lane[1]:  4:cma/memory.0 md[4]   -> md[4]/cma/sysdev[255] rma_bw#0
#include "support/text.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {
namespace {

// TCP has lanes for rendezvous too, but the sender's CPU serves them.
void add_rendezvous(Lanes& lanes, std::string_view transport, bool for_gpu) {
  lanes.over_rdma |= transport.starts_with("rc_") || transport.starts_with("dc_");
  lanes.one_sided |= lanes.over_rdma || transport == (for_gpu ? "cuda_ipc" : "cma");
}

}  // namespace

Lanes read_lanes(std::string_view printed, bool for_gpu) {
  Lanes lanes;
  for (const std::string_view line : tutti::split(printed, "\n")) {
    const std::vector<std::string_view> words = tutti::split(line, " :/");
    if (words.size() < 4 || !words[1].starts_with("lane[")) continue;
    const std::string_view transport = words[3];
    for (const std::string_view word : words) {
      if (word == "am") lanes.over_tcp = transport == "tcp";
      if (word.starts_with("rma_bw#")) add_rendezvous(lanes, transport, for_gpu);
    }
  }
  return lanes;
}

}  // namespace tutti::ucx
