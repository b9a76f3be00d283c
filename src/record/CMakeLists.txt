target_sources(tutti_base PRIVATE
  record_file.cpp snapshot.cpp)
