# interpose/ takes the program's calls and routes each, level3/ runs a product on the daemon, and runtime/ holds
# the connection, threads and settings. Includes run in that order.
add_library(jmblas SHARED
  ${PROJECT_SOURCE_DIR}/proto/cgroup.c
  interpose/call.c interpose/choice.c interpose/dispatch.c interpose/names.c interpose/own.c interpose/tally.c
  level3/copy.c level3/exceptions.c level3/offload.c
  runtime/copy_threads.c runtime/link.c runtime/settings.c)
target_link_libraries(jmblas PRIVATE jm jm_slicer jm_types Threads::Threads m ${CMAKE_DL_LIBS})
# nodelete: the copying threads run this library's code until the process ends.
target_link_options(jmblas PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
set_target_properties(jmblas PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
set_source_files_properties(level3/copy.c level3/exceptions.c PROPERTIES COMPILE_OPTIONS -O3)
install(TARGETS jmblas COMPONENT base)
