#include "tl/list.h"

#include "tl/cuda/channel.h"
#include "tl/shm/channel.h"
#include "tl/ucx/channel.h"

namespace tutti {
namespace {

Task open_host_channel(const TeamView& team, std::unique_ptr<Channel>& channel) {
  return team.info.facts.nodes > 1 ? ucx::open_channel(team, channel)
                                   : shm::open_channel(team, channel);
}

Task open_any_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p) {
  return pair.facts.nodes > 1 ? ucx::open_host_p2p(pair, host_p2p)
                              : shm::open_host_p2p(pair, host_p2p);
}

}  // namespace

Platform& default_platform() {
  // Never freed: a team may outlive static destructors.
  static auto* const platform =
      new Platform{.transports = {self_transport(), shm_transport(), cuda_transport(),
                                  nccl_transport(), hier_transport(), ucx_transport()},
                   .open_host = open_host_channel,
                   .open_host_p2p = open_any_host_p2p,
                   .runtime = &system_gpu_runtime(),
                   .load_kernels = cuda_tl::load_kernels,
                   .launch_epilogue = cuda_tl::launch_epilogue,
                   .launch_copy_server = cuda_tl::launch_copy_server,
                   .launch_norm = cuda_tl::launch_norm,
                   .launch_widening = cuda_tl::launch_widening,
                   .launch_scale = cuda_tl::launch_scale,
                   .open_peer_memory = cuda_tl::open_peer_memory};
  return *platform;
}

}  // namespace tutti
