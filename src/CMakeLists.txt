# The layers below the core, which are plain functions and values.
add_library(tutti_base STATIC)
target_include_directories(tutti_base PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tutti_base PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(support)
add_subdirectory(topo)
add_subdirectory(select)
add_subdirectory(record)

# The rest, to which tl/ adds the transports. Tests link it to reach what libtutti.so hides.
add_library(tutti_internal STATIC
  api/buffers.cpp api/calls.cpp api/handle.cpp api/names.cpp api/reports.cpp api/teams.cpp
  bootstrap/ancestry.cpp bootstrap/rivals.cpp
  bootstrap/connection.cpp bootstrap/control.cpp bootstrap/control_across.cpp
  bootstrap/control_inquiry.cpp bootstrap/endpoint.cpp bootstrap/launcher.cpp
  bootstrap/listener.cpp bootstrap/mailbox.cpp bootstrap/membership.cpp bootstrap/network.cpp
  bootstrap/pmix.cpp bootstrap/private_socket.cpp
  core/call.cpp core/courier.cpp core/dispatcher.cpp core/election.cpp core/health.cpp
  core/health_waits.cpp core/inquiry.cpp core/journal.cpp core/message.cpp core/message_link.cpp
  core/mismatch.cpp core/parting.cpp core/profiler_range.cpp core/recv_queue.cpp core/relay.cpp
  core/parent_team.cpp core/roll_call.cpp
  core/router.cpp core/router_messages.cpp core/service.cpp core/staging.cpp core/sub_team.cpp
  core/survey.cpp core/tag_matcher.cpp core/team.cpp core/team_requests.cpp core/timeline.cpp
  core/epilogue.cpp core/gpu_share.cpp core/graph_order.cpp core/work_end.cpp
  memory/fold.cpp memory/no_gpu.cpp)
target_include_directories(tutti_internal PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tutti_internal PUBLIC tutti_base)
# A fused multiply-add would round once less, and so give other bits on other processors.
target_compile_options(tutti_internal PUBLIC
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
set_source_files_properties(memory/fold.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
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
