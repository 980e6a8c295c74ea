# What is installed besides the programs and libraries, and the Debian packages (`cpack` in the build folder).
if(JM_SANITIZE)
  return()
endif()
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME daemon)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(jm.pc.in jm.pc @ONLY)
configure_file(jmConfig.cmake.in jmConfig.cmake @ONLY)
write_basic_package_version_file(jmConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/jm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/jmConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/jmConfigVersion.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/jm)

# The pages, and what they link to, at the same relative paths as in the source.
install(FILES ../README.md ../CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY ../docs ../examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN CMakeLists.txt EXCLUDE)
foreach(file client/include/jm.h client/python/examples/nearest.py client/python/examples/semantic_search.py
    client/python/examples/sentences.py proto/jm.proto proto/jm_job.h proto/ring.h)
  cmake_path(GET file PARENT_PATH folder)
  install(FILES ../${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${folder})
endforeach()

foreach(program jmctl jmd)
  set(template ${CMAKE_CURRENT_SOURCE_DIR}/man/${program}.1.in)
  add_custom_command(
    OUTPUT ${program}.1
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/make-page ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${template} ${program}.1
    DEPENDS ${program} ${template} man/make-page
    VERBATIM)
  add_custom_target(${program}_manual ALL DEPENDS ${program}.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${program}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
    RENAME ${program})
endforeach()

foreach(manager system user)
  install(FILES systemd/${manager}.socket DESTINATION lib/systemd/${manager} RENAME jm.socket)
endforeach()
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME jm.conf)
configure_file(systemd/install-services.cmake.in install-services.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install-services.cmake)
if(JM_CUDA)
  foreach(manager system user)
    install(FILES systemd/nvidia.conf DESTINATION lib/systemd/${manager}/jm.service.d COMPONENT cuda)
  endforeach()
endif()

include(debian/packages.cmake)
