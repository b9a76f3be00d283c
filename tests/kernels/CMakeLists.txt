# It sees the public headers and nothing else. The GPU tests run it.
add_library(user_kernel OBJECT EXCLUDE_FROM_ALL user_kernel.cu)
target_include_directories(user_kernel PRIVATE ${PROJECT_SOURCE_DIR}/include)

if(TUTTI_SANITIZE STREQUAL "thread")
  tutti_absent_test(kernels "the simulator is one thread, and has its own race detector")
  return()
endif()

add_library(simulator OBJECT race_detector.cpp simulator.cpp)
target_link_libraries(simulator PUBLIC harness)
add_library(cpu_kernels OBJECT cpu_kernels.cpp)
target_link_libraries(cpu_kernels PRIVATE tutti_internal)
# The tests spend their time in these, and the kernels read memory through pointers of other types.
target_compile_options(simulator PRIVATE -O1)
target_compile_options(cpu_kernels PRIVATE -Og -fno-strict-aliasing)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT TUTTI_SANITIZE)
  # Only the instrumentation: the simulator stands in for ThreadSanitizer's runtime.
  target_compile_options(cpu_kernels PRIVATE
    -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
  target_compile_definitions(simulator PUBLIC TUTTI_DETECTS_RACES=1)
else()
  target_compile_definitions(simulator PUBLIC TUTTI_DETECTS_RACES=0)
endif()

tutti_test(kernels LIBRARIES cpu_kernels simulator
  SOURCES arrivals_test.cpp collectives_test.cpp failures_test.cpp fused_test.cpp primitives_test.cpp
  send_recv_test.cpp traffic_test.cpp)
