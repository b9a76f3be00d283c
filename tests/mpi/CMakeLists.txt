if(NOT TARGET mca_coll_tutti)
  tutti_absent_test(mpi "this build found no Open MPI 4.1 or 5.0")
  return()
endif()

pkg_check_modules(ompi REQUIRED IMPORTED_TARGET ompi-c)
add_library(mpi_internals STATIC hidden.c reentry.c)
target_link_libraries(mpi_internals PRIVATE ompi_internals ${CMAKE_DL_LIBS})
add_library(mpi_case_objects OBJECT ahead.cpp case.cpp idups.cpp results.cpp rules.cpp site.cpp)
target_link_libraries(mpi_case_objects PUBLIC harness mpi_internals PkgConfig::ompi)
target_compile_definitions(mpi_case_objects PRIVATE OMPI_SKIP_MPICXX)
tutti_precompile_headers(mpi_case_objects)

# mpirun starts it. Its own copy of Tutti, with a model of a GPU, is the one that the component finds.
add_executable(mpi_cases)
target_link_libraries(mpi_cases PRIVATE mpi_case_objects device_model)
target_link_options(mpi_cases PRIVATE
  LINKER:--export-dynamic-symbol=tutti_* LINKER:-u,tutti_copy,-u,tutti_report)

tutti_test(mpi SOURCES mpi_test.cpp)
add_dependencies(mpi_test mpi_cases mca_coll_tutti)
if(TUTTI_SANITIZE)
  target_compile_definitions(mpi_test PRIVATE IS_SANITIZED)
endif()

if(TUTTI_WITH_CUDA AND NOT TUTTI_SANITIZE)
  add_executable(mpi_cases_on_gpus)
  target_link_libraries(mpi_cases_on_gpus PRIVATE mpi_case_objects cuda_device)
  tutti_test(gpu_mpi SOURCES gpu_mpi_test.cpp LABEL gpu LIBRARIES cuda_device)
  add_dependencies(gpu_mpi_test mpi_cases_on_gpus mca_coll_tutti)
endif()
