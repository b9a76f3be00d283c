# Defines tutti_hwloc. pkg-config gives only a hint, since it fails where one of hwloc's private
# dependencies has no .pc file, as in a conda prefix.
pkg_check_modules(hwloc QUIET hwloc)
find_path(TUTTI_HWLOC_INCLUDE_DIR hwloc.h HINTS ${hwloc_INCLUDE_DIRS} REQUIRED)
find_library(TUTTI_HWLOC_LIBRARY hwloc HINTS ${hwloc_LIBRARY_DIRS} REQUIRED)
add_library(tutti_hwloc UNKNOWN IMPORTED)
set_target_properties(tutti_hwloc PROPERTIES IMPORTED_LOCATION ${TUTTI_HWLOC_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${TUTTI_HWLOC_INCLUDE_DIR})
