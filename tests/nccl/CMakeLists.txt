if(NOT TARGET nccl_objects)
  tutti_absent_test(nccl "this build found no nccl.h")
  return()
endif()

add_library(nccl_cases OBJECT calls_test.cpp lifetime_test.cpp)
target_link_libraries(nccl_cases PUBLIC nccl_objects harness)
tutti_precompile_headers(nccl_cases)
tutti_test(nccl SOURCES hosts_test.cpp library_test.cpp model_gpu.cpp real_test.cpp
  ../hosts/hosts.cpp LIBRARIES nccl_cases nccl_objects device_model)
target_compile_definitions(nccl_test PRIVATE "NCCL_HEADER=\"${TUTTI_NCCL_INCLUDE_DIR}/nccl.h\""
  TUTTI_BUILT_WITH_UCX=$<BOOL:${TUTTI_WITH_UCX}>)
add_dependencies(nccl_test nccl_drop_in)
tutti_test(gpu_nccl LABEL gpu SOURCES gpu_windows_test.cpp
  LIBRARIES nccl_cases nccl_drop_in cuda_device)
# An RPATH comes ahead of a real NCCL in LD_LIBRARY_PATH, where a RUNPATH would not.
if(TARGET gpu_nccl_test)
  target_link_options(gpu_nccl_test PRIVATE LINKER:--disable-new-dtags)
endif()
