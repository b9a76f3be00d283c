tutti_test(ucx SOURCES cuda_aware_test.cpp digest_test.cpp run_ahead_test.cpp
  faults_test.cpp guest_test.cpp hier_test.cpp loans_test.cpp network_test.cpp scale_test.cpp
  short_calls_test.cpp slots_test.cpp
  LIBRARIES ucx_device_cases device_model)
add_dependencies(ucx_test old_libraries)

# What it does not define is found in the real library, which it therefore has to keep.
find_library(TUTTI_UCP_LIBRARY ucp HINTS ${TUTTI_UCX_INCLUDE_DIR}/../lib)
if(TUTTI_WITH_UCX AND TUTTI_UCP_LIBRARY)
  add_library(cuda_aware_ucx MODULE cuda_aware_ucx.c)
  target_include_directories(cuda_aware_ucx SYSTEM PRIVATE ${TUTTI_UCX_INCLUDE_DIR})
  target_link_options(cuda_aware_ucx PRIVATE LINKER:--no-as-needed)
  target_link_libraries(cuda_aware_ucx PRIVATE ${TUTTI_UCP_LIBRARY} ${CMAKE_DL_LIBS})
  set_target_properties(cuda_aware_ucx PROPERTIES C_VISIBILITY_PRESET default UNITY_BUILD OFF
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(ucx_test cuda_aware_ucx)
endif()
