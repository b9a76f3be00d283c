# libnccl.so.2, which stands in for NCCL. The Python package builds this folder too.
if(NOT TUTTI_WITH_CUDA)
  tutti_without("libnccl drop-in" "it needs CUDA")
  return()
endif()
find_path(TUTTI_NCCL_INCLUDE_DIR nccl.h HINTS ${TUTTI_PEERS_DIR}/include ${nccl_wheel}/include
  ${PROJECT_SOURCE_DIR}/build/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
if(NOT TUTTI_NCCL_INCLUDE_DIR)
  tutti_without("libnccl drop-in" "nccl.h was not found")
  return()
endif()
file(STRINGS ${TUTTI_NCCL_INCLUDE_DIR}/nccl.h version REGEX "^#define NCCL_MINOR")
string(REGEX MATCH "[0-9]+" version "${version}")
if(version LESS 27)
  tutti_without("libnccl drop-in" "${TUTTI_NCCL_INCLUDE_DIR} has NCCL 2.${version}, and it takes 2.27")
  return()
endif()
tutti_with("libnccl drop-in" "by the nccl.h of 2.${version}, in ${TUTTI_NCCL_INCLUDE_DIR}")

# Objects, so that the tests can link them with a model of a GPU in place of gpu.cu. They are one
# unit, since nccl.h takes longer to compile than any of them.
add_library(nccl_objects OBJECT collectives.cpp communicator.cpp forwarded.cpp group.cpp issue.cpp
  lifetime.cpp memory.cpp real_communicator.cpp real_library.cpp settings.cpp status.cpp)
set_target_properties(nccl_objects PROPERTIES CXX_VISIBILITY_PRESET default
  POSITION_INDEPENDENT_CODE ON)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(nccl_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
target_compile_features(nccl_objects PRIVATE cxx_std_20)
target_include_directories(nccl_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
# nccl.h alone, so that it comes ahead of the toolkit's, and its prefix's other headers hide nothing.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include)
file(CREATE_LINK ${TUTTI_NCCL_INCLUDE_DIR}/nccl.h ${CMAKE_CURRENT_BINARY_DIR}/include/nccl.h SYMBOLIC)
target_include_directories(nccl_objects SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/include
  ${CUDAToolkit_INCLUDE_DIRS})

add_library(nccl_drop_in SHARED gpu.cu load_tutti.cpp)
target_link_libraries(nccl_drop_in PRIVATE nccl_objects CUDA::cudart_static)
add_dependencies(nccl_drop_in tutti)
if(NOT TUTTI_SANITIZE) # load_tutti.cpp says why it needs nothing but the C library
  target_link_options(nccl_drop_in PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined)
endif()
# A profiler that wraps a function calls it by its second name.
file(STRINGS functions.txt functions REGEX "^nccl")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS functions.txt)
list(TRANSFORM functions REPLACE ".+" "LINKER:--defsym=p\\0=\\0")
# nodelete: a thread may still be ending when the library is closed.
target_link_options(nccl_drop_in PRIVATE ${functions} LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(nccl_drop_in PROPERTIES OUTPUT_NAME nccl SOVERSION 2 BUILD_RPATH $ORIGIN/..
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tutti)
