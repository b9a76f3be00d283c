tutti_prefer_unity_build()

add_subdirectory(common)
add_subdirectory(results)
add_subdirectory(load)
add_subdirectory(compare)
add_subdirectory(sweep)
add_subdirectory(tune)

# An object, so that the tests can link the same program against a library that errs.
add_library(tutti_perftest_main OBJECT main.cpp)
target_link_libraries(tutti_perftest_main PUBLIC tutti_sweep tutti_tune)
add_executable(tutti_perftest)
target_link_libraries(tutti_perftest PRIVATE tutti_perftest_main)
