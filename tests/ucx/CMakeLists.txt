tutti_test(ucx SOURCES digest_test.cpp
  faults_test.cpp guest_test.cpp hier_test.cpp network_test.cpp scale_test.cpp
  LIBRARIES ucx_device_cases device_model)
add_dependencies(ucx_test old_libraries)
