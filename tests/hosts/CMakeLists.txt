tutti_test(hosts SOURCES control_test.cpp faults_test.cpp hosts.cpp hosts_test.cpp interfaces_test.cpp
  launchers_test.cpp loss_test.cpp outage_test.cpp trust_test.cpp waits_test.cpp
  LIBRARIES harness)
if(TARGET tutti_perftest)
  add_dependencies(hosts_test tutti_perftest)
endif()
target_compile_definitions(hosts_test PRIVATE TUTTI_BUILT_WITH_UCX=$<BOOL:${TUTTI_WITH_UCX}>)
