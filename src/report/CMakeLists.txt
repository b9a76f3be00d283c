target_sources(tutti_base PRIVATE
  advice_job.cpp advice_map.cpp describe.cpp explain.cpp verdict.cpp)
