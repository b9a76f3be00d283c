// The ranks' windows, mapped into each other, and the launch of a kernel on them. The core calls
// these through the transport's table and the Platform.
#pragma once

#include "core/transport/transport.h"

namespace tutti::cuda_tl {

#ifdef TUTTI_WITH_CUDA

Task open_windows(const TeamView& team, std::unique_ptr<Channel>& channel);
Task open_host_windows(const TeamView& team, std::unique_ptr<Channel>& channel);
std::unique_ptr<P2pTransport> make_p2p(const TeamView& team);
// For the algorithm in `row` of algorithms/table.h.
void launch_kernel(Channel& channel, size_t row, const Exchange& exchange, const Launch& launch);
bool launch_fused(Channel& channel, size_t row, const Exchange& exchange, FusedStep step,
                  const Launch& launch);

template <size_t kRow>
void enqueue(Channel& channel, const Exchange& exchange, const Launch& launch) {
  launch_kernel(channel, kRow, exchange, launch);
}
template <size_t kRow>
bool enqueue_fused(Channel& channel, const Exchange& exchange, FusedStep step,
                   const Launch& launch) {
  return launch_fused(channel, kRow, exchange, step, launch);
}
void enqueue_on_host_windows(Channel& channel, const Exchange& exchange, const Launch& launch);
bool enqueue_fused_on_host_windows(Channel& channel, const Exchange& exchange, FusedStep step,
                                   const Launch& launch);

// For the Platform.
bool load_kernels(Gpu& gpu);
void launch_epilogue(const TeamView& team, tutti_stream_t stream, const Epilogue& epilogue);
void launch_copy_server(const TeamView& team, tutti_stream_t stream, const CopyServer& server);
void launch_norm(const TeamView& team, tutti_stream_t stream, const Norm& norm);
void launch_widening(const TeamView& team, tutti_stream_t stream, const Widening& widening);
void launch_scale(const TeamView& team, tutti_stream_t stream, const InputScale& step);
Task open_peer_memory(const TeamView& team, size_t bytes, std::unique_ptr<PeerMemory>& memory);

#else

// No team finds a GPU, so nothing is opened. The table still serves tune strings and tutti_info.
inline constexpr OpenChannel open_windows = nullptr;
inline constexpr OpenChannel open_host_windows = nullptr;
inline constexpr decltype(Algorithm::enqueue) enqueue_on_host_windows = nullptr;
inline constexpr decltype(Algorithm::make_p2p) make_p2p = nullptr;
template <size_t>
inline constexpr decltype(Algorithm::enqueue) enqueue = nullptr;
template <size_t>
inline constexpr decltype(Algorithm::enqueue_fused) enqueue_fused = nullptr;
inline constexpr decltype(Algorithm::enqueue_fused) enqueue_fused_on_host_windows = nullptr;
inline constexpr decltype(Platform::launch_norm) launch_norm = nullptr;
inline constexpr decltype(Platform::launch_widening) launch_widening = nullptr;
inline constexpr decltype(Platform::launch_scale) launch_scale = nullptr;
inline constexpr decltype(Platform::load_kernels) load_kernels = nullptr;
inline constexpr decltype(Platform::launch_epilogue) launch_epilogue = nullptr;
inline constexpr decltype(Platform::launch_copy_server) launch_copy_server = nullptr;
inline constexpr decltype(Platform::open_peer_memory) open_peer_memory = nullptr;

#endif

}  // namespace tutti::cuda_tl
