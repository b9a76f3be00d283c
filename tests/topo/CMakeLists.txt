# Not under NVML's own name, where the other programs of the build would find it.
add_library(mock_nvml SHARED mock_nvml.cpp)
target_include_directories(mock_nvml PRIVATE ${PROJECT_SOURCE_DIR})

tutti_test(topo SOURCES discover_test.cpp fabric_test.cpp file_test.cpp layout_test.cpp
  nics_test.cpp
  LIBRARIES tutti_base mock_nvml)

tutti_test(info SOURCES info_test.cpp LIBRARIES tutti)
add_dependencies(info_test tutti_info tutti_run)
