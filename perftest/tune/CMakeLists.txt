add_library(tutti_tune STATIC
  candidate_teams.cpp options.cpp plan.cpp report.cpp series.cpp terms.cpp tune.cpp sample.cpp)
target_link_libraries(tutti_tune PUBLIC tutti_results)
