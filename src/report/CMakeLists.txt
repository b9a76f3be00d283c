target_sources(tutti_base PRIVATE
  advice_job.cpp advice_map.cpp describe_topology.cpp explain.cpp verdict.cpp)
