# emulator.h says what this is. The machine itself is part of the simulated driver.
find_program(JM_HOST_CXX NAMES g++ REQUIRED) # which nvcc needs too

set(emulator_folder ${CMAKE_CURRENT_BINARY_DIR})
add_library(emulator SHARED nvrtc.c)
add_dependencies(emulator simulated_driver)
target_include_directories(emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(emulator PRIVATE -Wno-unused-parameter)
target_compile_definitions(emulator PRIVATE
  PYTHON="${JM_PYTHON}" CXX_COMPILER="${JM_HOST_CXX}" COMPILE_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/compile.py")
target_link_options(emulator PRIVATE -Wl,--default-symver)
file(GLOB compiled_in CONFIGURE_DEPENDS *.h compile.py)
set_target_properties(emulator PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${CUDAToolkit_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${emulator_folder} LINK_DEPENDS "${compiled_in}")
add_custom_command(TARGET emulator POST_BUILD COMMAND ${CMAKE_COMMAND} -E rm -rf ${emulator_folder}/cache)

set(with_emulator ${PROJECT_BINARY_DIR}/tests/bin/with-emulator)
file(READ with-emulator.in script)
string(CONFIGURE "${script}" script @ONLY)
file(GENERATE OUTPUT ${with_emulator} CONTENT "${script}" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)

# add_emulated_test(NAME [VARIABLE=VALUE...] COMMAND...). The sanitizers cannot follow its fibers.
function(add_emulated_test name)
  add_test(NAME cuda_${name}_emulated COMMAND ${PROJECT_BINARY_DIR}/tests/bin/with-emulator ${ARGN})
  set_tests_properties(cuda_${name}_emulated PROPERTIES TIMEOUT 600 LABELS plain)
endfunction()

add_executable(test_emulated_products test_products.c)
target_link_libraries(test_emulated_products PRIVATE cuda_trial)

set(hopper JM_SIMULATED_GPUS=arch=90,multiprocessors=4)
add_emulated_test(rows ${hopper} $<TARGET_FILE:test_cuda_rows> quick_*)
add_emulated_test(all_rows ${hopper} $<TARGET_FILE:test_cuda_rows> CONFIGURATIONS thorough)
