target_sources(tutti_base PRIVATE
  error.cpp json.cpp log.cpp os.cpp resources.cpp settings.cpp signal_mask.cpp stop_log.cpp
  stray_variables.cpp text.cpp text_file.cpp vocabulary.cpp)
target_link_libraries(tutti_base PRIVATE nlohmann_json::nlohmann_json)
