# Defines tutti::tutti. A program that links it needs no other package.
include("${CMAKE_CURRENT_LIST_DIR}/tutti-targets.cmake")
