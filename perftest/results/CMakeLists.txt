add_library(tutti_results STATIC baseline.cpp csv.cpp document.cpp results.cpp)
target_link_libraries(tutti_results PUBLIC tutti_bench)
