# A break of the ABI stops the build. scripts/test-package holds the rest of the package.
add_library(abi OBJECT abi.c)
target_link_libraries(abi PRIVATE tutti)
target_compile_options(abi PRIVATE -pedantic-errors)
