if(NOT TUTTI_MPI)
  tutti_without("Open MPI component" "TUTTI_MPI is off")
  return()
endif()
# A component needs Open MPI's internal headers, which belong to one series of releases.
pkg_check_modules(ompi QUIET IMPORTED_TARGET ompi-c)
if(NOT ompi_FOUND OR NOT ompi_VERSION MATCHES "^(4\\.1|5\\.0)\\.")
  tutti_without("Open MPI component" "pkg-config found no ompi-c 4.1 or 5.0")
  return()
endif()
set(TUTTI_OMPI_BUILD_DIR "" CACHE PATH
  "Where Open MPI was configured, for an installation without its internal headers")
if(TUTTI_OMPI_BUILD_DIR)
  include(source_tree.cmake)
  tutti_ompi_tree_includes(${TUTTI_OMPI_BUILD_DIR} ${ompi_VERSION} internal_folders)
  tutti_with("Open MPI component" "${ompi_VERSION}, as configured in ${TUTTI_OMPI_BUILD_DIR}")
else()
  find_path(TUTTI_OMPI_INTERNAL_DIR ompi/mca/coll/coll.h HINTS ${ompi_INCLUDE_DIRS}
    PATH_SUFFIXES openmpi NO_DEFAULT_PATH)
  if(NOT TUTTI_OMPI_INTERNAL_DIR)
    tutti_without("Open MPI component"
      "${ompi_PREFIX} lacks Open MPI's internal headers, and TUTTI_OMPI_BUILD_DIR is not set")
    return()
  endif()
  set(internal_folders ${TUTTI_OMPI_INTERNAL_DIR} ${pmix_INCLUDE_DIRS}) # 5.0's include pmix.h
  tutti_with("Open MPI component" "${ompi_VERSION}, in ${TUTTI_OMPI_INTERNAL_DIR}")
endif()

add_library(ompi_internals INTERFACE)
target_include_directories(ompi_internals SYSTEM INTERFACE ${internal_folders})
target_compile_options(ompi_internals INTERFACE -idirafter${CMAKE_CURRENT_SOURCE_DIR}/shim)
target_link_libraries(ompi_internals INTERFACE PkgConfig::ompi)

add_library(mca_coll_tutti MODULE bootstrap.c buffer.c call.c collectives.c component.c fold.c
  idup.c kinds.c longer_receive.c pair.c persistent.c previous.c request.c stand_in.c team.c vote.c)
target_link_libraries(mca_coll_tutti PRIVATE tutti ompi_internals Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(mca_coll_tutti PRIVATE _GNU_SOURCE) # for dladdr
# A link to it from ~/.openmpi/components has another $ORIGIN.
set_target_properties(mca_coll_tutti PROPERTIES
  PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/openmpi
  BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
