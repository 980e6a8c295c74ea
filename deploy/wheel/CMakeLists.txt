# The wheel's package is an installation of its own, with bin and lib beside the Python files. It carries the
# system's libraries that it needs, but for glibc and the GPUs', in lib/bundled.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME wheel)
get_property(workers GLOBAL PROPERTY JM_WORKERS)
list(TRANSFORM workers PREPEND jm-worker-)
if(TARGET jm-solver-cuda)
  list(APPEND workers jm-solver-cuda)
endif()
add_custom_target(wheel)

# pack(FOLDER SEARCH_PATH TARGET...)
function(pack folder search_path)
  add_dependencies(wheel ${ARGN})
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH "${search_path}")
  install(TARGETS ${ARGN} RUNTIME_DEPENDENCY_SET bundled DESTINATION jm/${folder})
endfunction()

pack(lib "$ORIGIN;$ORIGIN/bundled" jm jmblas)
pack(bin "$ORIGIN/../lib;$ORIGIN/../lib/bundled" jmd jmctl)
pack(${JM_WORKER_FOLDER} "$ORIGIN/../bundled" ${workers})
pack(. "$ORIGIN/lib" jm_python)
if(TARGET jm_onnx)
  pack(lib "$ORIGIN" jm_onnx)
endif()

# An RPATH, unlike a RUNPATH, also serves the bundled libraries' own needs.
foreach(program jmd jmctl)
  target_link_options(${program} PRIVATE -Wl,--disable-new-dtags)
  install(PROGRAMS launch.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${program})
endforeach()

if(JM_CUDA)
  set(nvidia_wheels cu13 cuda_nvrtc cuda_runtime cusolver)
  list(TRANSFORM nvidia_wheels REPLACE ".+" "$ORIGIN/../../../nvidia/\\0/lib")
  list(FILTER workers INCLUDE REGEX cuda)
  set_property(TARGET ${workers} APPEND PROPERTY INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR} ${nvidia_wheels})
endif()

install(RUNTIME_DEPENDENCY_SET bundled DESTINATION jm/lib/bundled PRE_EXCLUDE_REGEXES
  "^(ld-linux-x86-64|lib(c|m|mvec|dl|rt|pthread|gcc_s|z|cudart|cusolver|nvrtc|ze_loader))\\.so")
install(SCRIPT flatten_links.cmake)
