# The programs find each other side by side, here and wherever they are installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

file(GLOB views CONFIGURE_DEPENDS cli/view/*.c)
add_library(views STATIC ${views})
target_link_libraries(views PUBLIC syncset)

# What the verbs in spinctl and those in spin-model share.
file(GLOB cli CONFIGURE_DEPENDS cli/*.c)
add_library(cli STATIC ${cli})
target_link_libraries(cli PUBLIC views trainer)

file(GLOB client CONFIGURE_DEPENDS client/*.c)
add_library(client STATIC ${client})
target_link_libraries(client PUBLIC syncset)

file(GLOB_RECURSE verbs CONFIGURE_DEPENDS spinctl/*.c)
add_executable(spinctl ${verbs})
target_link_libraries(spinctl PRIVATE cli client ssh trainer agent)

add_executable(spind spind/main.c)
target_link_libraries(spind PRIVATE scheduler)

add_executable(spin-agent spin-agent/main.c)
target_link_libraries(spin-agent PRIVATE agent)
# Each supervisor is a fork, and would otherwise bind its symbols again.
target_link_options(spin-agent PRIVATE -Wl,-z,now)

file(GLOB standalone CONFIGURE_DEPENDS spin-train/*.c)
list(FILTER standalone EXCLUDE REGEX /main.c$)
add_library(standalone STATIC ${standalone})
target_link_libraries(standalone PUBLIC agent)
add_executable(spin-train spin-train/main.c)
target_link_libraries(spin-train PRIVATE standalone)

file(GLOB model_verbs CONFIGURE_DEPENDS spin-model/*.c)
add_executable(spin-model ${model_verbs})
target_link_libraries(spin-model PRIVATE cli agent)

pkg_check_modules(dashboard_needs REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

# The dashboard's files are compiled in, as pairs of a name and a text.
file(GLOB assets CONFIGURE_DEPENDS spin-dashboard/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
foreach(asset ${assets})
  get_filename_component(name ${asset} NAME)
  file(READ ${asset} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes ${bytes})
  string(APPEND pairs "{\"${name}\", \"${bytes}\"},\n")
endforeach()
file(CONFIGURE OUTPUT dashboard_page.inc CONTENT "@pairs@" @ONLY)

file(GLOB dashboard CONFIGURE_DEPENDS spin-dashboard/*.c)
add_executable(spin-dashboard ${dashboard})
target_include_directories(spin-dashboard PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(spin-dashboard PRIVATE client PkgConfig::dashboard_needs)

set(programs spinctl spind spin-agent spin-train spin-model spin-dashboard)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_custom_target(programs DEPENDS ${programs})
