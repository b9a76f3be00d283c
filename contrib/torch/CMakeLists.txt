# The Python package's compiled part. pip builds this, by way of ../../pyproject.toml.
cmake_minimum_required(VERSION 3.25)
project(tutti_torch LANGUAGES C CXX)

# PyTorch's own CMake package would want the CUDA toolkit that it was built with.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
  OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT torch torch_version torch_folder)
message(STATUS "Tutti: building for PyTorch ${torch_version} in ${torch_folder}")
# conda keeps the headers beside Python's.
find_path(torch_headers ATen/ATen.h NO_CACHE REQUIRED NO_DEFAULT_PATH
  PATHS ${torch_folder}/include ${Python_INCLUDE_DIRS}/..)

set(TUTTI_LIBRARY "" CACHE FILEPATH "A libtutti.so of this source, to pack instead of building one")
if(TUTTI_LIBRARY)
  file(REAL_PATH ${TUTTI_LIBRARY} library)
  add_library(tutti SHARED IMPORTED)
  set_target_properties(tutti PROPERTIES IMPORTED_LOCATION ${library})
  cmake_path(REPLACE_FILENAME library tutti/libnccl.so.2 OUTPUT_VARIABLE drop_in)
  install(FILES ${drop_in} DESTINATION tutti/nccl OPTIONAL)
else()
  set(TUTTI_TOOLS OFF CACHE BOOL "")
  set(nccl_wheel ${torch_folder}/../nvidia/nccl) # which also asks for the drop-in
  add_subdirectory(../.. tutti EXCLUDE_FROM_ALL)
  if(TARGET nccl_drop_in)
    set_target_properties(nccl_drop_in PROPERTIES EXCLUDE_FROM_ALL OFF INSTALL_RPATH $ORIGIN/..
      BUILD_WITH_INSTALL_RPATH ON)
    install(FILES $<TARGET_FILE:nccl_drop_in> DESTINATION tutti/nccl)
  endif()
endif()

Python_add_library(_C MODULE WITH_SOABI module.cpp)
target_compile_features(_C PRIVATE cxx_std_20)
target_compile_options(_C PRIVATE -Wall -Wextra)
# PyTorch's flight recorder is a template that uses fmt, whose headers PyTorch has, and nlohmann's.
target_compile_definitions(_C PRIVATE USE_DISTRIBUTED FMT_HEADER_ONLY)
target_include_directories(_C PRIVATE ../../include)
target_include_directories(_C SYSTEM PRIVATE ${torch_headers} ${torch_headers}/torch/csrc/api/include)
target_link_directories(_C PRIVATE ${torch_folder}/lib)
target_link_libraries(_C PRIVATE tutti c10 torch_cpu)
# PyTorch's libraries are loaded before this one.
set_target_properties(_C PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON
  EXPORT_COMPILE_COMMANDS ON
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)

file(CONFIGURE OUTPUT _built.py CONTENT "TORCH_VERSION = \"${torch_version}\"\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_built.py DESTINATION tutti)
install(FILES $<TARGET_FILE:tutti> DESTINATION tutti RENAME libtutti.so.0)
install(TARGETS _C DESTINATION tutti)
