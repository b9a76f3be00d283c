# Defines tutti::tutti. A program that links it needs no other package.
# The real path, since /usr/lib may be found as /lib, beside which there is no include folder.
get_filename_component(tutti_package_folder "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
include("${tutti_package_folder}/tutti-targets.cmake")
