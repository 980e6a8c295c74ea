# The schemas in the form that Python's protobuf loads.
set(schemas proto/jm.proto server/control.proto)
list(TRANSFORM schemas PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE schema_files)
add_custom_command(
  OUTPUT schema.pb
  COMMAND ${PROTOC_C} --descriptor_set_out=${CMAKE_CURRENT_BINARY_DIR}/schema.pb ${schemas}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${schema_files})
add_custom_target(service_schema ALL DEPENDS schema.pb)

foreach(topic bad_input constants devices faults install lifecycle memory private protocol_page rates
    solvers starting sweep users)
  jm_add_pytest(service_${topic} test_${topic}.py)
endforeach()
set_tests_properties(service_install service_private service_protocol_page PROPERTIES LABELS plain)
set_tests_properties(service_sweep PROPERTIES COST 60) # it is long, so it starts first

add_library(service_helpers STATIC inspect.c product.c)
target_link_libraries(service_helpers PUBLIC jm jm_client_core)
foreach(program recovery soak tour)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE service_helpers PkgConfig::CMOCKA)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()
add_test(NAME service_recovery COMMAND jmd --devices cpu --hang-timeout 2 -- $<TARGET_FILE:recovery>)
add_test(NAME service_soak COMMAND jmd --devices cpu -- $<TARGET_FILE:soak> cpu:0 100 50000)
set_tests_properties(service_recovery service_soak PROPERTIES TIMEOUT 300
  FAIL_REGULAR_EXPRESSION "did not stop cleanly")

# It runs before any sanitizer has set itself up.
add_library(faults MODULE faults.c)
target_compile_options(faults PRIVATE -fno-sanitize=all -fno-builtin)
target_link_options(faults PRIVATE -fno-sanitize=all)
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
