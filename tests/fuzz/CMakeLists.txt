# `tests/run fuzz` builds these as libFuzzer programs. Any other build only compiles them, for the linters.
# For a longer run: build/fuzz/tests/bin/fuzz_NAME -max_total_time=600 build/fuzz/tests/fuzz/corpus/NAME
add_library(fuzz_promises STATIC promises.c)
target_link_libraries(fuzz_promises PUBLIC jm_types)
add_library(fuzz_file_check STATIC file_check.c)
target_link_libraries(fuzz_file_check PUBLIC jm_matrix_files)
add_custom_target(fuzzers DEPENDS service_schema)

function(jm_add_fuzzer name runs)
  if(JM_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name} ${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    add_dependencies(fuzzers fuzz_${name})
    add_test(NAME fuzz_${name}
      COMMAND fuzz_${name} -seed=1 -runs=${runs} -max_total_time=20 -timeout=30 -print_funcs=0 -verbosity=0 corpus/${name})
    set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz FIXTURES_REQUIRED seeds)
  else()
    add_library(fuzz_${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
endfunction()

jm_add_fuzzer(files 20000 fuzz_file_check)
jm_add_fuzzer(frames 20000 jm_proto)
jm_add_fuzzer(jobs 30000 fuzz_promises jm_validation)
jm_add_fuzzer(market 20000 fuzz_file_check)
jm_add_fuzzer(programs 30000 jm_expr)
jm_add_fuzzer(ring 5000 fuzz_promises jm_worker)
jm_add_fuzzer(safetensors 20000 fuzz_file_check)
jm_add_fuzzer(tables 40000 fuzz_file_check)

if(JM_SANITIZE MATCHES fuzzer)
  add_test(NAME fuzz_seeds COMMAND ${JM_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/seeds.py corpus)
  set_tests_properties(fuzz_seeds PROPERTIES FIXTURES_SETUP seeds ENVIRONMENT
    "JM_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests:${PROJECT_SOURCE_DIR}/tests/service")
endif()
