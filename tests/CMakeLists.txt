find_package(GTest REQUIRED)

tutti_prefer_unity_build()
# Most tests take longer to optimise than to run. A target that is worth it asks for it.
string(REPLACE "-O3" "-O0" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# GoogleTest's assertions hold an `else` of their own.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-else>)

# Under a sanitizer, the tests share one parse of the costliest headers. Other builds do without, and
# so find a missing include. g++ would gain little.
if(TUTTI_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_library(test_headers OBJECT ${PROJECT_BINARY_DIR}/src/empty.cpp)
  target_link_libraries(test_headers PRIVATE GTest::gmock fmt::fmt)
  target_precompile_headers(test_headers PRIVATE <algorithm> <chrono> <deque> <filesystem> <fstream>
    <functional> <mutex> <random> <thread> <fmt/core.h> <gmock/gmock.h>)
endif()

# For targets with no -O option of their own.
function(tutti_precompile_headers)
  if(TARGET test_headers)
    foreach(target ${ARGN})
      target_precompile_headers(${target} REUSE_FROM test_headers)
      target_compile_options(${target} PRIVATE -fPIC) # as the headers were, and not -fPIE
    endforeach()
  endif()
endfunction()

# tutti_test(NAME SOURCES ... LIBRARIES ... [LABEL label]) makes bin/NAME_test.
function(tutti_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  if(arg_LABEL STREQUAL "gpu" AND TUTTI_SANITIZE)
    set_target_properties(${name}_test PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  tutti_precompile_headers(${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 LABELS "${arg_LABEL}")
endfunction()
include(GoogleTest)

# In place of bin/NAME_test: one that skips itself, and says why.
function(tutti_absent_test name reason)
  tutti_test(${name} SOURCES ${PROJECT_SOURCE_DIR}/tests/harness/absent_test.cpp)
  target_compile_definitions(${name}_test PRIVATE TUTTI_SUITE=${name} "TUTTI_REASON=\"${reason}\"")
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD OFF) # clang-tidy looks the file up
endfunction()

# Tests find their data beside their binary, so that they also run from a bundle.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/data ${PROJECT_BINARY_DIR}/data SYMBOLIC)

# A preset leaves out those that its build cannot change.
set(TUTTI_TEST_FOLDERS topo select tools perftest results ucx hosts fuzz mpi ucc nccl
  CACHE STRING "Tests beside the library's own")
foreach(folder ${TUTTI_TEST_FOLDERS})
  add_subdirectory(${folder})
endforeach()
if(NOT TUTTI_SANITIZE)
  add_subdirectory(docs)
endif()

add_library(harness STATIC
  harness/faults.cpp harness/fused_case.cpp harness/mail.cpp harness/test_case.cpp harness/ranks.cpp)
target_link_libraries(harness PUBLIC tutti_internal GTest::gmock)
# The reference is most of what the tests run, and crawls unoptimised.
target_compile_options(harness PRIVATE -O2)
add_library(counted_new OBJECT harness/allocations.cpp)
target_link_libraries(counted_new PUBLIC harness)

tutti_test(host LIBRARIES harness counted_new SOURCES
  host/bad_input_test.cpp host/blame_test.cpp host/defaults_test.cpp docs/examples_test.cpp
  host/failure_test.cpp host/reduce_test.cpp host/messages_test.cpp host/nccl_abi_test.cpp
  host/records_test.cpp host/reports_test.cpp host/resources_test.cpp host/results_test.cpp
  host/shm_test.cpp host/tag_order_test.cpp host/teams_test.cpp
  host/digest_test.cpp host/lifetime_test.cpp host/on_failure_test.cpp host/overlap_test.cpp
  host/fused_test.cpp host/gate_test.cpp host/short_call_test.cpp host/run_ahead_test.cpp
  host/stragglers_test.cpp host/task_test.cpp host/waits_test.cpp)
target_compile_definitions(host_test PRIVATE TUTTI_BUILT_WITH_UCX=$<BOOL:${TUTTI_WITH_UCX}>)
target_sources(host_test PRIVATE
  host/float_mode_test.cpp host/guest_test.cpp host/launchers_test.cpp host/shorthands_test.cpp)
target_compile_definitions(host_test PRIVATE TUTTI_BUILT_WITH_PMIX=$<BOOL:${TUTTI_WITH_PMIX}>)
# Apart, so that the object of the others is the same with and without CUDA.
set_property(SOURCE host/nccl_abi_test.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(host_test tutti_info tutti_run tutti_examples)

add_test(NAME Layers.IncludesRunOneWay COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/host/layers_test.cmake)

add_library(device_cases OBJECT
  device/copy_engine_test.cpp device/failure_test.cpp device/messages_test.cpp device/nccl_test.cpp
  device/order_test.cpp device/results_test.cpp device/busy_gpu_test.cpp device/digest_test.cpp
  device/graph_order_test.cpp device/nccl_check_test.cpp device/on_failure_test.cpp
  device/fused_test.cpp device/mixed_request_test.cpp device/nccl_start_test.cpp
  device/poison_test.cpp device/random_program_test.cpp device/waits_test.cpp
  device/input_scale_test.cpp device/prepare_test.cpp device/run_ahead_test.cpp
  device/stragglers_test.cpp)
target_link_libraries(device_cases PUBLIC harness)
add_library(device_model OBJECT device/model.cpp device/model_nccl.cpp)
target_link_libraries(device_model PUBLIC harness)
set_target_properties(device_model PROPERTIES UNITY_BUILD OFF)
if(TUTTI_SANITIZE) # it reduces element by element
  target_compile_options(device_model PRIVATE -O1)
endif()
tutti_test(device_model
  SOURCES device/abort_polling_test.cpp device/nccl_faults_test.cpp device/slow_copies_test.cpp
  device/block_budget_test.cpp device/debug_test.cpp device/watchdog_test.cpp
  LIBRARIES device_cases device_model)
add_dependencies(device_model_test old_libraries)

tutti_test(nvtx SOURCES host/nvtx_test.cpp LIBRARIES device_model)
add_library(nvtx_listener MODULE host/nvtx_listener.c)
target_include_directories(nvtx_listener SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(nvtx_listener PROPERTIES C_VISIBILITY_PRESET default UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(nvtx_test nvtx_listener)

add_library(ucx_device_cases OBJECT EXCLUDE_FROM_ALL ucx/device_test.cpp
  ucx/device_messages_test.cpp)
target_link_libraries(ucx_device_cases PUBLIC harness)
target_compile_definitions(ucx_device_cases PUBLIC TUTTI_BUILT_WITH_UCX=$<BOOL:${TUTTI_WITH_UCX}>)
tutti_precompile_headers(counted_new device_cases ucx_device_cases)
add_library(old_libraries MODULE harness/old_libraries.c)
set_target_properties(old_libraries PROPERTIES C_VISIBILITY_PRESET default UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

if(TUTTI_WITH_CUDA)
  add_subdirectory(kernels)
  add_library(cuda_device OBJECT EXCLUDE_FROM_ALL gpu/cuda_device.cpp)
  target_link_libraries(cuda_device PUBLIC harness)
  tutti_test(gpu_library LABEL gpu LIBRARIES cuda_device device_cases ucx_device_cases counted_new
    user_kernel
    SOURCES gpu/faults_test.cpp gpu/memory_test.cpp gpu/registered_test.cpp gpu/set_up_test.cpp
    gpu/peers_test.cpp gpu/contexts_test.cu gpu/device_team_test.cpp gpu/soak.cu
    gpu/late_rank_test.cu docs/gpu_examples_test.cpp)
  add_dependencies(gpu_library_test tutti_run tutti_examples)
else()
  tutti_absent_test(kernels "this build has no CUDA toolkit")
endif()
