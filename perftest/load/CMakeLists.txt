# What both programs use to measure as real jobs run.
add_library(tutti_load STATIC
  figures.cpp gpu_clocks.cpp latency.cpp matmul.cpp pace_flags.cpp pacer.cpp schedule.cpp)
set_property(SOURCE matmul.cpp PROPERTY COMPILE_DEFINITIONS
  "TUTTI_CUDA_MAJOR=\"${CUDAToolkit_VERSION_MAJOR}\"")
target_link_libraries(tutti_load PUBLIC tutti_bench tutti_results)
