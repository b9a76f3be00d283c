target_sources(tutti_base PRIVATE
  advice_job.cpp advice_map.cpp describe.cpp explain.cpp jobs.cpp jobs_formats.cpp slow_causes.cpp
  stragglers.cpp trace.cpp verdict.cpp)
