add_library(jmblas SHARED
  ${PROJECT_SOURCE_DIR}/proto/cgroup.c
  call.c choice.c copy.c crew.c dispatch.c exceptions.c link.c names.c offload.c own.c settings.c tally.c)
target_link_libraries(jmblas PRIVATE jm jm_types Threads::Threads m ${CMAKE_DL_LIBS})
# nodelete: the copying threads run this library's code until the process ends.
target_link_options(jmblas PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
set_target_properties(jmblas PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
set_source_files_properties(copy.c exceptions.c PROPERTIES COMPILE_OPTIONS -O3)
install(TARGETS jmblas COMPONENT base)
