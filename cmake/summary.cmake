# What a configuration holds and what it lacks, printed once at its end.
function(tutti_with part)
  string(SUBSTRING "${part}                      " 0 24 column)
  string(CONCAT detail ${ARGN})
  set_property(GLOBAL APPEND_STRING PROPERTY TUTTI_SUMMARY "\n     ${column}${detail}")
endfunction()

function(tutti_without part)
  tutti_with("${part}" "left out: " ${ARGN})
endfunction()

function(tutti_print_summary)
  get_property(lines GLOBAL PROPERTY TUTTI_SUMMARY)
  message(STATUS "Tutti ${PROJECT_VERSION} for ${CMAKE_SYSTEM_PROCESSOR}, "
    "build type \"${CMAKE_BUILD_TYPE}\":${lines}")
endfunction()
