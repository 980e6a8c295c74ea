add_executable(jm-conformance main.c)
target_link_libraries(jm-conformance PRIVATE jm_selftest)
set_target_properties(jm-conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
jm_add_pytest(language test_language.py)

set(count 12)
if(JM_SANITIZE)
  set(count 6) # each case takes several times as long
endif()
add_test(NAME conformance_cpu
  COMMAND jmd --devices cpu --max-host-memory 1T -- $<TARGET_FILE:jm-conformance> --device cpu --count ${count} --size 512)
set_tests_properties(conformance_cpu PROPERTIES TIMEOUT 600)
