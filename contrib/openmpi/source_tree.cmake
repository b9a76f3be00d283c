# Open MPI's internal headers, from its sources and the folder in which they were configured.

# Sets `result` to the folders that Open MPI's own components are compiled with.
function(tutti_ompi_tree_includes tree version result)
  if(NOT EXISTS ${tree}/Makefile OR NOT EXISTS ${tree}/opal/include/opal_config.h)
    message(FATAL_ERROR "TUTTI_OMPI_BUILD_DIR: Open MPI's configure has not run in ${tree}")
  endif()
  foreach(name PACKAGE_VERSION abs_top_srcdir CPPFLAGS)
    file(STRINGS ${tree}/Makefile line REGEX "^${name} = ")
    string(REPLACE "${name} = " "" ${name} "${line}")
  endforeach()
  if(NOT PACKAGE_VERSION VERSION_EQUAL version)
    message(FATAL_ERROR "TUTTI_OMPI_BUILD_DIR holds Open MPI ${PACKAGE_VERSION}, but pkg-config "
      "finds ${version}; name the installation in PKG_CONFIG_PATH")
  endif()
  string(REPLACE "$(top_srcdir)" ${abs_top_srcdir} flags "${CPPFLAGS}")
  string(REPLACE "$(top_builddir)" ${tree} flags "${flags}")
  string(REGEX MATCHALL "(-I|-iquote)[^ ]+" folders "${flags}")
  list(TRANSFORM folders REPLACE "^(-I|-iquote)" "")
  set(${result} ${tree}/opal/include ${tree}/ompi/include ${folders} PARENT_SCOPE)
endfunction()
