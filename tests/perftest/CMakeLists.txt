# The two programs again, with a tutti_call that errs on request.
add_library(faulty_call OBJECT faulty_call.cpp)
target_link_libraries(faulty_call PUBLIC tutti)
target_link_options(faulty_call INTERFACE LINKER:--wrap=tutti_call,--wrap=tutti_prepare)
add_executable(faulty_perftest)
target_link_libraries(faulty_perftest PRIVATE tutti_perftest_main faulty_call)
add_executable(faulty_compare)
target_link_libraries(faulty_compare PRIVATE tutti_compare_main faulty_call)

add_library(mock_clocks MODULE mock_clocks.cpp)
set_target_properties(mock_clocks PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

tutti_test(perftest SOURCES perftest_test.cpp compare_test.cpp kinds_test.cpp load_test.cpp
  LIBRARIES tutti_compare_table)
add_dependencies(perftest_test
  mock_clocks tutti_run tutti_perftest tutti_compare faulty_perftest faulty_compare)
target_compile_definitions(perftest_test PRIVATE
  "COMPARE_SCRIPT=\"${PROJECT_SOURCE_DIR}/scripts/compare\"")

if(TUTTI_WITH_CUDA)
  tutti_test(gpu_perftest SOURCES gpu_perftest_test.cpp LABEL gpu)
  add_dependencies(gpu_perftest_test
    tutti_run tutti_perftest tutti_compare faulty_perftest faulty_compare)
endif()
