# Defines tutti_nettle, for the cryptography between hosts. Hogweed is Nettle's public-key half.
pkg_check_modules(nettle QUIET hogweed)
find_path(TUTTI_NETTLE_INCLUDE_DIR nettle/curve25519.h HINTS ${nettle_INCLUDE_DIRS} REQUIRED)
find_library(TUTTI_NETTLE_LIBRARY nettle HINTS ${nettle_LIBRARY_DIRS} REQUIRED)
find_library(TUTTI_HOGWEED_LIBRARY hogweed HINTS ${nettle_LIBRARY_DIRS} REQUIRED)
add_library(tutti_nettle INTERFACE IMPORTED)
target_include_directories(tutti_nettle INTERFACE ${TUTTI_NETTLE_INCLUDE_DIR})
target_link_libraries(tutti_nettle INTERFACE ${TUTTI_HOGWEED_LIBRARY} ${TUTTI_NETTLE_LIBRARY})
