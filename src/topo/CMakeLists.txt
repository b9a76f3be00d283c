target_sources(tutti_base PRIVATE
  discover.cpp fabric.cpp hwloc_xml.cpp layout.cpp machine.cpp nvml.cpp profile.cpp ring.cpp
  topology.cpp topology_file.cpp)
target_link_libraries(tutti_base PRIVATE tutti_hwloc)
