# The installed tree. Its parts find each other by relative paths, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Installs a target, if this build has it, into `folder`. Libraries from a conda or module prefix
# stay on its search path.
function(tutti_install target folder)
  if(NOT TARGET ${target})
    return()
  endif()
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
    OUTPUT_VARIABLE libraries)
  cmake_path(RELATIVE_PATH libraries BASE_DIRECTORY ${full})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries})
  if(NOT CMAKE_CROSSCOMPILING)
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
endfunction()

tutti_install(tutti ${CMAKE_INSTALL_LIBDIR} EXPORT tutti)
foreach(tool tutti_run tutti_info tutti_perftest tutti_compare)
  tutti_install(${tool} ${CMAKE_INSTALL_BINDIR})
endforeach()
tutti_install(mca_coll_tutti ${CMAKE_INSTALL_LIBDIR}/openmpi)
tutti_install(ucc_drop_in ${CMAKE_INSTALL_LIBDIR}/tutti) # where it hides no real libucc
install(DIRECTORY include/tutti TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
target_include_directories(tutti INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tutti-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tutti-config.cmake ${PROJECT_BINARY_DIR}/tutti-config-version.cmake
  DESTINATION ${package_folder})

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tutti.pc.in tutti.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
