if(NOT JM_CUDA)
  return()
endif()

jm_add_test(cuda_cache SOURCES test_cache.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/jit/cache.c)

add_library(cuda_trial STATIC trial.c)
target_link_libraries(cuda_trial PUBLIC jm jm_reference PkgConfig::CMOCKA)

# simulated/simulated.h lists its settings.
add_library(simulated_driver SHARED
  simulated/devices.c simulated/emulated.c simulated/graphs.c simulated/kernels.c simulated/modules.c
  simulated/streams.c emulator/copies.c emulator/matrices.c emulator/threads.c)
target_include_directories(simulated_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(simulated_driver PRIVATE -Wno-unused-parameter)
target_link_libraries(simulated_driver PRIVATE jm_reference ${CMAKE_DL_LIBS})
target_link_options(simulated_driver PRIVATE -Wl,--default-symver) # as the real runtime's symbols are marked
set(simulated_folder ${CMAKE_CURRENT_BINARY_DIR}/simulated)
set_target_properties(simulated_driver PROPERTIES
  OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${simulated_folder})

add_library(fault_shim MODULE fault_shim.c)
target_link_libraries(fault_shim PRIVATE jm_cuda_families)
add_library(older_gpu_shim MODULE older_gpu_shim.c)
target_link_libraries(older_gpu_shim PRIVATE CUDA::nvrtc)
add_library(virtual_gpu_shim MODULE virtual_gpu_shim.c)
target_link_libraries(virtual_gpu_shim PRIVATE CUDA::toolkit)
set_target_properties(fault_shim older_gpu_shim virtual_gpu_shim PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(with-gpu with_gpu.c)
target_link_libraries(with-gpu PRIVATE CUDA::cudart)
set_target_properties(with-gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(program bursts operations routes programs rows fault failures sweeps narrow races)
  add_executable(test_cuda_${program} test_${program}.c)
  target_link_libraries(test_cuda_${program} PRIVATE cuda_trial)
  set_target_properties(test_cuda_${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

# It calls the back end as the worker would.
add_executable(test_cuda_attention test_attention.c attention_problem.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/backend.c)
target_link_libraries(test_cuda_attention PRIVATE jm_cuda_backend jm_cuda_built_in jm_reference PkgConfig::CMOCKA)
set_target_properties(test_cuda_attention PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

jm_add_test(cuda_codegen SOURCES test_codegen.c LIBRARIES jm_cuda_families jm_expr)
jm_add_test(cuda_independence SOURCES test_independence.c LIBRARIES jm_cuda_backend)
jm_add_test(cuda_segments SOURCES test_segments.c attention_problem.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/backend.c
  LIBRARIES jm_cuda_backend jm_cuda_built_in jm_worker)
jm_add_test(cuda_kept_bursts SOURCES test_kept_bursts.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/routes/burst.c
  LIBRARIES jm_server jm_reference CUDA::toolkit)
target_link_options(test_cuda_kept_bursts PRIVATE LINKER:--wrap=clock_gettime)
jm_add_test(cuda_route_choice SOURCES test_route_choice.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/routes/choice.c
  LIBRARIES jm_server CUDA::toolkit)
jm_add_test(cuda_letters SOURCES test_letters.c)
jm_add_test(cuda_tiling SOURCES test_tiling.c LIBRARIES jm_cuda_families)
jm_add_test(cuda_choices SOURCES test_choices.c ${PROJECT_SOURCE_DIR}/server/backends/cuda/backend.c
  LIBRARIES jm_cuda_backend jm_worker)
set_tests_properties(cuda_choices PROPERTIES LABELS plain) # the kernel table lives as long as its process

set(daemon $<TARGET_FILE:jmd> --devices cuda,cpu --max-host-memory 1T --)
set(same_bits ${CMAKE_CURRENT_SOURCE_DIR}/same-bits)
set(faulty LD_PRELOAD=$<TARGET_FILE:fault_shim> JM_TEST_FAULT=${CMAKE_CURRENT_BINARY_DIR}/fault)

# add_simulated_test(NAME PROGRAM [ONLY PATTERN] [VARIABLE=VALUE...]) runs test_cuda_PROGRAM.
function(add_simulated_test name program)
  cmake_parse_arguments(test "" ONLY "" ${ARGN})
  add_test(NAME cuda_${name}_simulated
    COMMAND env -u CUDA_VISIBLE_DEVICES JM_TEST_SIMULATED=1 LD_LIBRARY_PATH=${simulated_folder} ${test_UNPARSED_ARGUMENTS}
      ${daemon} $<TARGET_FILE:test_cuda_${program}> ${test_ONLY})
  set_tests_properties(cuda_${name}_simulated PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")
endfunction()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/failures ${CMAKE_CURRENT_BINARY_DIR}/bursts)
add_simulated_test(routes routes)
add_simulated_test(virtual_gpu routes JM_SIMULATED_GPUS=pools=0,pins=0,memory_mib=512)
add_simulated_test(read_only routes ONLY reads_* JM_SIMULATED_GPUS=pins_read_only=0)
add_simulated_test(newer_gpu routes ONLY zeroes_* JM_SIMULATED_GPUS=arch=990)
add_simulated_test(failures failures JM_SIMULATED_FOLDER=${CMAKE_CURRENT_BINARY_DIR}/failures)
add_simulated_test(bursts bursts ONLY plain_* JM_SIMULATED_FOLDER=${CMAKE_CURRENT_BINARY_DIR}/bursts)
add_simulated_test(unpinned_outputs bursts ONLY plain_outputs_* JM_SIMULATED_GPUS=pins=0)
add_simulated_test(fault fault ${faulty}-simulated)
set_tests_properties(cuda_fault_simulated PROPERTIES LABELS plain)
# Its memory is so slow that a small b is worth merging for.
foreach(program constants merging graph_merging)
  add_test(NAME cuda_${program}_simulated
    COMMAND env -u CUDA_VISIBLE_DEVICES LD_LIBRARY_PATH=${simulated_folder} JM_SIMULATED_GPUS=bus_bits=256
      $<TARGET_FILE:jmd> --devices cuda -- $<TARGET_FILE:test_api_${program}> plain_*)
  set_tests_properties(cuda_${program}_simulated PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error")
endforeach()
jm_add_pytest(cuda_installations test_installations.py)
jm_add_pytest(cuda_opening test_opening.py)

add_subdirectory(emulator)

if(NOT JM_CUDA_DEVICE_CODE)
  return()
endif()

# add_gpu_test(NAME [VARIABLE=VALUE...] COMMAND...). Left to itself, a job that runs once would test only the interpreter.
function(add_gpu_test name)
  add_test(NAME ${name} COMMAND with-gpu env JM_CUDA_PROGRAMS=compiled ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS plain)
endfunction()

set(conformance ${daemon} $<TARGET_FILE:jm-conformance> --device cuda --count 12 --size 512)
add_gpu_test(cuda_routes ${daemon} $<TARGET_FILE:test_cuda_routes>)
add_gpu_test(cuda_routes_as_virtual_gpu LD_PRELOAD=$<TARGET_FILE:virtual_gpu_shim> ${daemon}
  $<TARGET_FILE:test_cuda_routes>)
add_gpu_test(cuda_races ${daemon} $<TARGET_FILE:test_cuda_races>)
add_gpu_test(cuda_programs ${daemon} $<TARGET_FILE:test_cuda_programs>)
add_gpu_test(cuda_rows ${same_bits} ${daemon} $<TARGET_FILE:test_cuda_rows>)
add_gpu_test(cuda_operations ${same_bits} ${daemon} $<TARGET_FILE:test_cuda_operations>)
add_gpu_test(cuda_mma_sweeps ${daemon} $<TARGET_FILE:test_cuda_sweeps>)
add_gpu_test(cuda_wgmma_sweeps JM_TEST_KERNEL=cuda_wgmma_reduce ${daemon} $<TARGET_FILE:test_cuda_sweeps>)
add_gpu_test(cuda_attention $<TARGET_FILE:test_cuda_attention>)
add_gpu_test(cuda_narrow ${daemon} $<TARGET_FILE:test_cuda_narrow>)
add_gpu_test(cuda_attention_as_sm_86 LD_PRELOAD=$<TARGET_FILE:older_gpu_shim> JM_TEST_ARCH=86
  $<TARGET_FILE:test_cuda_attention>)
add_gpu_test(cuda_bursts JM_CUDA_PROGRAMS=both ${daemon} $<TARGET_FILE:test_cuda_bursts>)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.3)
  set_tests_properties(cuda_bursts PROPERTIES FAIL_REGULAR_EXPRESSION "is not replayed|stays interpreted")
endif()
add_gpu_test(cuda_layers ${daemon} $<TARGET_FILE:test_cuda_bursts> *_its_bits_*)
add_gpu_test(cuda_fault ${faulty} ${daemon} $<TARGET_FILE:test_cuda_fault>)
add_gpu_test(cuda_graphs $<TARGET_FILE:jmd> --devices cuda -- $<TARGET_FILE:test_api_graphs>)
add_gpu_test(cuda_merging JM_TEST_B_MIB=192 $<TARGET_FILE:jmd> --devices cuda -- $<TARGET_FILE:test_api_merging> narrow_*)
add_gpu_test(cuda_graph_merging $<TARGET_FILE:jmd> --devices cuda -- $<TARGET_FILE:test_api_graph_merging>)
add_gpu_test(conformance_cuda_graphs ${daemon} $<TARGET_FILE:jm-conformance> --device cuda --graphs --seconds 20)
add_gpu_test(conformance_cuda ${conformance})
add_gpu_test(conformance_cuda_interpreted JM_CUDA_PROGRAMS=interpreted ${conformance})
set_tests_properties(cuda_programs PROPERTIES RUN_SERIAL TRUE) # it fills the device

foreach(arch 75 80 86)
  add_gpu_test(conformance_cuda_as_sm_${arch} LD_PRELOAD=$<TARGET_FILE:older_gpu_shim> JM_TEST_ARCH=${arch}
    XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache-${arch} ${conformance} -v)
  set_tests_properties(conformance_cuda_as_sm_${arch} PROPERTIES FAIL_REGULAR_EXPRESSION cuda_wgmma)
endforeach()
