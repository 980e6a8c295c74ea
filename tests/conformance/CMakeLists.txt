add_executable(jm-conformance graphs.c main.c random_graph.c)
target_link_libraries(jm-conformance PRIVATE jm_selftest)
set_target_properties(jm-conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
jm_add_pytest(language test_language.py)
jm_add_pytest(widths test_widths.py)

add_test(NAME conformance_cpu
  COMMAND jmd --devices cpu --max-host-memory 1T -- $<TARGET_FILE:jm-conformance> --device cpu --count 12 --size 512)
add_test(NAME conformance_cpu_graphs
  COMMAND jmd --devices cpu --threads 2 -- $<TARGET_FILE:jm-conformance> --device cpu --graphs --count 40)
set_tests_properties(conformance_cpu conformance_cpu_graphs PROPERTIES TIMEOUT 600)
