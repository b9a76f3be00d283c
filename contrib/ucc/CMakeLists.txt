find_path(TUTTI_UCC_INCLUDE_DIR ucc/api/ucc.h
  HINTS ${TUTTI_PEERS_DIR}/include ${PROJECT_SOURCE_DIR}/build/ucc/include)
if(NOT TUTTI_UCC_INCLUDE_DIR)
  tutti_without("libucc drop-in" "ucc/api/ucc.h was not found")
  return()
endif()
tutti_with("libucc drop-in" "in ${TUTTI_UCC_INCLUDE_DIR}")

# Objects, so that the tests can link them with a model of a GPU.
add_library(ucc_objects OBJECT call.cpp collectives.cpp idup_steps.cpp library.cpp
  memory.cpp teams.cpp tools.cpp unsupported.cpp)
target_link_libraries(ucc_objects PRIVATE tutti_support ${CMAKE_DL_LIBS})
target_include_directories(ucc_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
# Last on the path, so that the prefix's other headers hide nothing.
target_compile_options(ucc_objects PUBLIC -idirafter${TUTTI_UCC_INCLUDE_DIR})
set_target_properties(ucc_objects PROPERTIES CXX_VISIBILITY_PRESET default)
file(STRINGS ${TUTTI_UCC_INCLUDE_DIR}/ucc/api/ucc.h maps_memory REGEX "ucc_mem_unmap")
if(maps_memory)
  target_compile_definitions(ucc_objects PUBLIC TUTTI_UCC_MAPS_MEMORY)
endif()

add_library(ucc_drop_in SHARED $<TARGET_OBJECTS:ucc_objects>)
target_link_libraries(ucc_drop_in PRIVATE tutti tutti_support ${CMAKE_DL_LIBS})
target_link_options(ucc_drop_in PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ucc_drop_in PROPERTIES OUTPUT_NAME ucc SOVERSION 1 LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tutti)
