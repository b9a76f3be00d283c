# What the tools and benchmarks link too. It holds no state, and knows nothing of teams.
add_library(tutti_support STATIC error.cpp json.cpp os.cpp sparse_segment.cpp text.cpp text_file.cpp vocabulary.cpp)
target_include_directories(tutti_support PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tutti_support
  PUBLIC fmt::fmt ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)

target_sources(tutti_base PRIVATE
  config_file.cpp log.cpp resources.cpp settings.cpp signal_mask.cpp stop_log.cpp
  stray_variables.cpp)
