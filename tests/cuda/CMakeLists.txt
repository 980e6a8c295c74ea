if(NOT JM_CUDA)
  return()
endif()

jm_add_test(cuda_cache SOURCES test_cache.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/cache.c)

add_library(cuda_trial STATIC trial.c)
target_link_libraries(cuda_trial PUBLIC jm jm_reference PkgConfig::CMOCKA)

# simulated/simulated.h lists its settings.
add_library(simulated_driver SHARED simulated/devices.c simulated/kernels.c simulated/modules.c simulated/streams.c)
target_include_directories(simulated_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(simulated_driver PRIVATE -Wno-unused-parameter)
target_link_libraries(simulated_driver PRIVATE jm_reference)
target_link_options(simulated_driver PRIVATE -Wl,--default-symver) # as the real runtime's symbols are marked
set(simulated_folder ${CMAKE_CURRENT_BINARY_DIR}/simulated)
set_target_properties(simulated_driver PROPERTIES
  OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${simulated_folder})

add_library(fault_shim MODULE fault_shim.c)
target_link_libraries(fault_shim PRIVATE jm_cuda_families)
add_library(older_gpu_shim MODULE older_gpu_shim.c)
target_link_libraries(older_gpu_shim PRIVATE CUDA::nvrtc)
set_target_properties(fault_shim older_gpu_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Runs test_cuda_PROGRAM under a private daemon, with these variables set.
function(add_gpu_test name program)
  add_test(NAME ${name}
    COMMAND env ${ARGN} $<TARGET_FILE:jmd> --devices cuda,cpu -- $<TARGET_FILE:test_cuda_${program}>)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

foreach(program routes programs fault)
  add_executable(test_cuda_${program} test_${program}.c)
  target_link_libraries(test_cuda_${program} PRIVATE cuda_trial)
  set_target_properties(test_cuda_${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

foreach(model tiling choices)
  add_executable(test_cuda_${model} test_${model}.c)
  target_link_libraries(test_cuda_${model} PRIVATE jm_cuda_families PkgConfig::CMOCKA)
  set_target_properties(test_cuda_${model} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME cuda_${model} COMMAND test_cuda_${model})
endforeach()

set(simulated JM_TEST_SIMULATED=1 LD_LIBRARY_PATH=${simulated_folder})
set(faulty LD_PRELOAD=$<TARGET_FILE:fault_shim> JM_TEST_FAULT=${CMAKE_CURRENT_BINARY_DIR}/fault)
add_gpu_test(cuda_routes routes)
add_gpu_test(cuda_routes_simulated routes ${simulated})
add_gpu_test(cuda_programs programs)
add_gpu_test(cuda_fault fault ${faulty})
add_gpu_test(cuda_fault_simulated fault ${simulated} ${faulty}-simulated)
set_tests_properties(cuda_programs PROPERTIES RUN_SERIAL TRUE) # it fills the device
set_tests_properties(cuda_fault cuda_fault_simulated PROPERTIES LABELS plain)

foreach(arch 75 80 86)
  add_test(NAME conformance_cuda_as_sm_${arch}
    COMMAND env LD_PRELOAD=$<TARGET_FILE:older_gpu_shim> JM_TEST_ARCH=${arch}
      XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache-${arch} $<TARGET_FILE:jmd> --devices cuda,cpu
      --max-host-memory 1T -- $<TARGET_FILE:jm-conformance> --device cuda --count 12 --size 512 -v)
  set_tests_properties(conformance_cuda_as_sm_${arch} PROPERTIES
    SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS plain FAIL_REGULAR_EXPRESSION cuda_wgmma)
endforeach()
