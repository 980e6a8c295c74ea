add_executable(jm-conformance main.c)
target_link_libraries(jm-conformance PRIVATE jm_selftest)
set_target_properties(jm-conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
jm_add_pytest(language test_language.py)

set(count 12)
if(JM_SANITIZE)
  set(count 6) # each case takes several times as long
endif()
foreach(kind cpu cuda)
  add_test(NAME conformance_${kind}
    COMMAND jmd --devices cpu,${kind} --max-host-memory 1T -- $<TARGET_FILE:jm-conformance> --device ${kind} --count ${count} --size 512)
  set_tests_properties(conformance_${kind} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
