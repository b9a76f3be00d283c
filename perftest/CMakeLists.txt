# The benchmarks see the public header alone.
add_library(tutti_bench STATIC
  common/device.cpp common/flags.cpp common/pattern.cpp common/problem.cpp common/program.cpp
  common/team.cpp)
target_include_directories(tutti_bench PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tutti_bench PUBLIC tutti fmt::fmt PRIVATE CLI11::CLI11)
if(TUTTI_WITH_CUDA)
  target_sources(tutti_bench PRIVATE common/cuda_device.cpp common/kernels.cu)
  target_link_libraries(tutti_bench PUBLIC tutti_cuda)
endif()

# Objects, so that the tests can link the same program against a library that errs.
add_library(tutti_sweep OBJECT sweep/main.cpp sweep/options.cpp sweep/report.cpp sweep/runner.cpp)
target_link_libraries(tutti_sweep PUBLIC tutti_bench)
add_executable(tutti_perftest)
target_link_libraries(tutti_perftest PRIVATE tutti_sweep)

add_library(tutti_compare_table STATIC compare/table.cpp)
target_link_libraries(tutti_compare_table PUBLIC tutti_bench)
add_library(tutti_contest OBJECT
  compare/absent.cpp compare/main.cpp compare/matmul.cpp compare/options.cpp compare/own.cpp
  compare/peer_settings.cpp compare/timing.cpp)
set_property(SOURCE compare/matmul.cpp PROPERTY COMPILE_DEFINITIONS
  "TUTTI_CUDA_MAJOR=\"${CUDAToolkit_VERSION_MAJOR}\"")
target_link_libraries(tutti_contest PUBLIC tutti_compare_table ${CMAKE_DL_LIBS})
add_executable(tutti_compare)
target_link_libraries(tutti_compare PRIVATE tutti_contest)

# A peer needs only its header here, and only its own file sees that header's folder. Its library
# is loaded at run time.
set(TUTTI_PEERS_DIR "" CACHE PATH "A prefix with the NCCL, UCC and Open MPI to compare with")
set(peer_names "")
function(tutti_peer name header)
  if(TUTTI_PEERS_DIR AND EXISTS ${TUTTI_PEERS_DIR}/include/${header})
    set(peer_folder ${TUTTI_PEERS_DIR}/include)
  else()
    find_path(peer_folder ${header} HINTS ${ARGN} NO_CACHE)
  endif()
  if(NOT peer_folder)
    tutti_without("benchmark of ${name}" "${header} was not found")
    return()
  endif()
  if(name STREQUAL "mpi")
    file(STRINGS ${peer_folder}/${header} is_open_mpi REGEX "define OPEN_MPI")
    if(NOT is_open_mpi)
      tutti_without("benchmark of mpi" "${peer_folder}/mpi.h is not Open MPI's")
      return()
    endif()
  endif()
  target_sources(tutti_contest PRIVATE compare/${name}.cpp)
  if(NOT peer_folder IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    # Last on the path, so that the prefix's other headers hide nothing.
    set_property(SOURCE compare/${name}.cpp PROPERTY COMPILE_OPTIONS -idirafter${peer_folder})
  endif()
  tutti_with("benchmark of ${name}" "in ${peer_folder}")
  string(TOUPPER ${name} upper)
  set_property(SOURCE compare/absent.cpp APPEND PROPERTY COMPILE_DEFINITIONS TUTTI_PEER_${upper})
  set(peer_names "${peer_names} ${name}" PARENT_SCOPE)
endfunction()

if(TUTTI_WITH_CUDA)
  tutti_peer(nccl nccl.h ${CUDAToolkit_INCLUDE_DIRS})
endif()
tutti_peer(ucc ucc/api/ucc.h)
if(TUTTI_MPI)
  tutti_peer(mpi mpi.h /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openmpi/include)
endif()
set_property(SOURCE compare/options.cpp PROPERTY COMPILE_DEFINITIONS
  "TUTTI_PEER_NAMES=\"${peer_names}\"")
