# Also a project of its own: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(tutti_examples LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tutti 0.1 REQUIRED)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
endif()

add_executable(example_allgather allgather.c)
target_link_libraries(example_allgather PRIVATE tutti::tutti)
add_executable(example_shrink shrink.c)
target_link_libraries(example_shrink PRIVATE tutti::tutti)

if(CMAKE_CUDA_COMPILER_LOADED)
  add_executable(example_graph graph.cu)
  target_link_libraries(example_graph PRIVATE tutti::tutti)
endif()
