# The layers below the core, which are plain functions and values.
add_library(tutti_base STATIC)
target_link_libraries(tutti_base PUBLIC tutti_support Threads::Threads)
add_subdirectory(support)
add_subdirectory(topo)
add_subdirectory(select)
add_subdirectory(record)
add_subdirectory(report)

# The rest, to which tl/ adds the transports. Tests link it to reach what libtutti.so hides.
add_library(tutti_internal STATIC memory/host_norm.cpp memory/host_reduce.cpp memory/host_scale.cpp
  memory/no_gpu.cpp)
add_subdirectory(bootstrap)
add_subdirectory(core)
add_subdirectory(api)
target_include_directories(tutti_internal PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tutti_internal PUBLIC tutti_base)
# A fused multiply-add would round once less, and so give other bits on other processors.
target_compile_options(tutti_internal PUBLIC
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
set_source_files_properties(memory/host_norm.cpp memory/host_reduce.cpp PROPERTIES
  COMPILE_OPTIONS -fno-trapping-math)
# Unoptimised, a sanitizer checks each temporary. AddressSanitizer's checks are slow to optimise.
if(TUTTI_SANITIZE STREQUAL "thread")
  target_compile_options(tutti_base PRIVATE -O1)
  target_compile_options(tutti_internal PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
elseif(TUTTI_SANITIZE)
  set_property(SOURCE memory/host_norm.cpp memory/host_reduce.cpp APPEND PROPERTY COMPILE_OPTIONS -O1)
endif()
set_source_files_properties(api/names.cpp PROPERTIES
  COMPILE_DEFINITIONS TUTTI_VERSION_TEXT="${PROJECT_VERSION}")
if(TUTTI_WITH_PMIX)
  list(TRANSFORM pmix_INCLUDE_DIRS PREPEND -idirafter OUTPUT_VARIABLE pmix_folders)
  set_source_files_properties(bootstrap/pmix.cpp PROPERTIES
    COMPILE_DEFINITIONS TUTTI_WITH_PMIX COMPILE_OPTIONS "${pmix_folders}")
endif()
if(TUTTI_WITH_CUDA)
  target_sources(tutti_internal PRIVATE
    memory/cuda_driver.cpp memory/cuda_gpu.cpp memory/cuda_graphs.cpp memory/cuda_sharing.cpp
    memory/cuda_streams.cpp)
  target_link_libraries(tutti_internal PUBLIC tutti_cuda)
endif()

file(GENERATE OUTPUT empty.cpp CONTENT "")
add_library(tutti SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_include_directories(tutti PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tutti PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tutti_internal>)
# nodelete: a service thread may still be ending when the library is closed.
target_link_options(tutti PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map LINKER:-z,nodelete)
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
