file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(agent STATIC ${sources})
target_link_libraries(agent PUBLIC syncset trainer ${CMAKE_DL_LIBS})
