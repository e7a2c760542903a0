pkg_check_modules(syncset_needs REQUIRED IMPORTED_TARGET gio-unix-2.0>=2.72 jansson>=2.13 yaml-0.1 libxxhash>=0.8
                  libpcre2-8)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(syncset STATIC ${sources})
target_link_libraries(syncset PUBLIC PkgConfig::syncset_needs m)
