pkg_check_modules(scheduler_needs REQUIRED IMPORTED_TARGET sqlite3>=3.35)
pkg_check_modules(ssh_needs REQUIRED IMPORTED_TARGET libssh2>=1.9)

# `spinctl node add` logs in too, and needs nothing else of the controller.
file(GLOB ssh_sources CONFIGURE_DEPENDS nodes/ssh/*.c)
add_library(ssh STATIC ${ssh_sources})
target_link_libraries(ssh PUBLIC syncset PkgConfig::ssh_needs)

# The migrations are compiled in, in order: file N takes the database from version N-1 to N.
file(GLOB migrations CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/migrations/*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${migrations})
foreach(migration ${migrations})
  file(READ ${migration} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes ${bytes})
  string(APPEND literals "\"${bytes}\",\n")
endforeach()
file(CONFIGURE OUTPUT migrations.inc CONTENT "@literals@" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${ssh_sources})
add_library(scheduler STATIC ${sources})
target_include_directories(scheduler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(scheduler PUBLIC syncset ssh PkgConfig::scheduler_needs)
