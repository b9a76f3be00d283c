# Keeps the manual true. The transcripts are replayed by host_test and gpu_library_test.
add_executable(list_algorithms list_algorithms.cpp)
target_link_libraries(list_algorithms PRIVATE tutti_internal)
add_custom_target(reference_inputs
  DEPENDS list_algorithms tutti_compare tutti_info tutti_perftest tutti_run)

find_package(Python3 3.10 QUIET)
function(manual_test name)
  if(Python3_FOUND)
    add_test(NAME Manual.${name} COMMAND Python3::Interpreter ${ARGN})
  else()
    add_test(NAME Manual.${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: no Python 3.10")
    set_tests_properties(Manual.${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  endif()
endfunction()

manual_test(TheReferenceIsCurrent
  ${PROJECT_SOURCE_DIR}/scripts/reference --check ${PROJECT_BINARY_DIR})
manual_test(LinksLeadSomewhereAndCodeIsQuoted ${CMAKE_CURRENT_SOURCE_DIR}/check_pages.py)
