target_sources(tutti_internal PRIVATE
  list.cpp self/transport.cpp shm/channel.cpp shm/direct.cpp shm/split.cpp shm/transport.cpp
  shm/p2p.cpp shm/rings.cpp shm/segment.cpp
  cuda/algorithms/copy_engine.cpp cuda/models.cpp cuda/plan.cpp
  cuda/transport.cpp cuda/setup/support_checks.cpp hier/plan.cpp hier/transport.cpp
  nccl/calls.cpp nccl/p2p.cpp nccl/channel.cpp nccl/communicator.cpp nccl/library.cpp
  nccl/call_check.cpp nccl/transport.cpp
  ucx/algorithms.cpp ucx/allow_list.cpp ucx/devices.cpp ucx/endpoints.cpp ucx/first_contact.cpp
  ucx/gpu_direct.cpp ucx/imports.cpp
  ucx/knomial.cpp ucx/lanes.cpp ucx/library.cpp ucx/p2p.cpp ucx/pairwise.cpp
  ucx/partial.cpp ucx/shared_worker.cpp ucx/sockets.cpp ucx/transport.cpp ucx/worker.cpp)
if(TUTTI_WITH_UCX)
  target_include_directories(tutti_internal SYSTEM PRIVATE ${TUTTI_UCX_INCLUDE_DIR})
  target_compile_definitions(tutti_internal PRIVATE TUTTI_WITH_UCX)
endif()
if(TUTTI_WITH_CUDA)
  target_sources(tutti_internal PRIVATE
    cuda/channel.cpp cuda/kernel_launcher.cpp cuda/registry.cpp cuda/p2p/kernel_p2p.cpp
    cuda/p2p/fifos.cpp cuda/p2p/plan.cpp cuda/setup/mapped_buffers.cpp
    cuda/setup/host_windows.cpp cuda/setup/peer_windows.cpp
    cuda/kernels.cu cuda/norm_kernels.cu cuda/reduce_kernels.cu)
endif()
