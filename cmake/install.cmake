# The installed tree. Its parts find each other by relative paths, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Sets `result` to the RUNPATH entry by which a file in `folder` finds `libraries`.
function(tutti_runpath_entry result folder libraries)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH libraries BASE_DIRECTORY ${folder})
  set(${result} $ORIGIN/${libraries} PARENT_SCOPE)
endfunction()

# Installs a target, if this build has it, into `folder`. Libraries from a conda or module prefix
# stay on its search path.
#
# To make room for the installed RUNPATH, CMake would pad the build tree's with empty entries, each
# of which makes the loader search the working directory. So the target is linked with the entries
# of both trees, and those of the build tree are cut from the installed copy.
function(tutti_install target folder)
  if(NOT TARGET ${target})
    return()
  endif()
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
  if(CMAKE_SKIP_RPATH OR CMAKE_SKIP_INSTALL_RPATH)
    return()
  endif()

  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    get_target_property(built_in ${target} RUNTIME_OUTPUT_DIRECTORY)
  else()
    get_target_property(built_in ${target} LIBRARY_OUTPUT_DIRECTORY)
  endif()
  tutti_runpath_entry(built ${built_in} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  tutti_runpath_entry(installed ${folder} ${CMAKE_INSTALL_LIBDIR})
  get_property(both TARGET ${target} PROPERTY BUILD_RPATH)
  list(APPEND both ${built} ${installed})
  list(REMOVE_DUPLICATES both)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${both})
  set_property(TARGET ${target} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
  if(NOT CMAKE_CROSSCOMPILING)
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  endif()

  list(JOIN both : both)
  # --prefix may name another prefix than the configured one.
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "\${CMAKE_INSTALL_PREFIX}")
  install(CODE "file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}${folder}/$<TARGET_FILE_NAME:${target}>\"
    OLD_RPATH \"${both}\" NEW_RPATH \"${installed}\")")
endfunction()

tutti_install(tutti ${CMAKE_INSTALL_LIBDIR} EXPORT tutti)
foreach(tool tutti_run tutti_info tutti_perftest tutti_compare)
  tutti_install(${tool} ${CMAKE_INSTALL_BINDIR})
endforeach()
tutti_install(mca_coll_tutti ${CMAKE_INSTALL_LIBDIR}/openmpi)
tutti_install(ucc_drop_in ${CMAKE_INSTALL_LIBDIR}/tutti) # where it hides no real libucc
tutti_install(nccl_drop_in ${CMAKE_INSTALL_LIBDIR}/tutti)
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
