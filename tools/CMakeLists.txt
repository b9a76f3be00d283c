tutti_prefer_unity_build()

# What the launcher works out from plain values, apart so that tests can give it any machine.
add_library(tutti_run_plan OBJECT run/binding.cpp run/gpus.cpp run/port.cpp)
target_link_libraries(tutti_run_plan PUBLIC tutti_support)

add_executable(tutti_run run/children.cpp run/job.cpp run/main.cpp run/mps.cpp run/options.cpp
  run/program.cpp run/signals.cpp run/supervisor.cpp)
target_link_libraries(tutti_run
  PRIVATE tutti tutti_run_plan CLI11::CLI11)

add_executable(tutti_info info.cpp)
target_link_libraries(tutti_info PRIVATE tutti tutti_support CLI11::CLI11)
if(TUTTI_WITH_CUDA)
  target_link_libraries(tutti_info PRIVATE tutti_cuda)
endif()
