if(NOT JM_CUDA)
  return()
endif()

# The worker's compiler, linked in turn with each NVRTC wheel of tests/requirements.txt.
set(backend ${PROJECT_SOURCE_DIR}/server/backends/cuda)
add_library(nvrtc_matrix OBJECT cases.c row_problems.c test_nvrtc.c ../cuda/attention_problem.c
  ${backend}/jit/cache.c ${backend}/jit/compiler.c)
target_link_libraries(nvrtc_matrix PUBLIC jm_cuda_families jm_cuda_sources jm_validation Threads::Threads)

execute_process(COMMAND ${JM_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'), end='')"
  OUTPUT_VARIABLE packages)
foreach(major 12 13)
  file(GLOB library CONFIGURE_DEPENDS ${packages}/nvidia/*/lib/libnvrtc.so.${major})
  if(library)
    jm_add_test(nvrtc_${major} LIBRARIES nvrtc_matrix ${library})
    # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH, and holds for what NVRTC loads.
    target_link_options(test_nvrtc_${major} PRIVATE LINKER:--disable-new-dtags,--wrap=nvrtcCompileProgram)
  else()
    add_test(NAME nvrtc_${major} COMMAND sh -c "echo '${JM_PYTHON} has no NVRTC ${major} wheel'; exit 77")
  endif()
  set_tests_properties(nvrtc_${major} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS plain)
endforeach()
