add_library(tutti_sweep STATIC
  options.cpp overlap.cpp paced.cpp plain.cpp rate.cpp report.cpp issuer.cpp session.cpp sweep.cpp
  size_run.cpp)
target_link_libraries(tutti_sweep PUBLIC tutti_load Threads::Threads)
