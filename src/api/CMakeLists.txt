target_sources(tutti_internal PRIVATE
  buffers.cpp calls.cpp handle.cpp names.cpp reports.cpp shorthands.cpp teams.cpp)
