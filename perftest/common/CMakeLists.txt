# The benchmarks reach the library through its public header alone.
add_library(tutti_bench STATIC
  device.cpp flags.cpp norm_case.cpp pattern.cpp test_case.cpp program.cpp team.cpp)
target_include_directories(tutti_bench PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(tutti_bench PUBLIC tutti tutti_support PRIVATE CLI11::CLI11)
if(TUTTI_WITH_CUDA)
  target_sources(tutti_bench PRIVATE cuda_device.cpp kernels.cu)
  target_link_libraries(tutti_bench PUBLIC tutti_cuda)
endif()
# CLI11 is slow to compile. Apart, its object is the same with and without CUDA.
set_property(SOURCE flags.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
