if(NOT JM_ZE)
  return()
endif()

# The test driver. It switches stacks behind the sanitizers' back, and is not what they are here to check.
add_library(ze_test_driver SHARED driver/commands.c driver/devices.c driver/empty_tables.c driver/execute.c
  driver/matrix.c driver/memory.c driver/modules.c driver/objects.c)
set(images ${CMAKE_CURRENT_BINARY_DIR}/images)
file(MAKE_DIRECTORY ${images})
target_compile_definitions(ze_test_driver PRIVATE IMAGE_FOLDER="${images}")
target_compile_options(ze_test_driver PRIVATE -O2 -fno-sanitize=all -fcf-protection=none -mavx2 -mf16c)
target_include_directories(ze_test_driver SYSTEM PRIVATE ${ZE_INCLUDE})
target_link_options(ze_test_driver PRIVATE -Wl,-Bsymbolic)
target_link_libraries(ze_test_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(ze_test_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Host code for each module that some pose loads. The sanitizers' one pose needs only the first few.
get_target_property(shipped jm_xe SPIRV_FOLDER)
set(modules apply_fp64 interpret_fp64 reduce_fp64 general16_fp64 xmx16_fp64 xmx_block_fp64)
if(NOT JM_SANITIZE)
  list(APPEND modules apply interpret reduce general8 xmx8)
endif()
list(TRANSFORM modules PREPEND ${shipped}/)
set(XE_SPIRV_FOLDER ${CMAKE_CURRENT_BINARY_DIR})
xe_add_module(broken broken.cl none 16 0)
foreach(stem ${modules} ${XE_SPIRV_FOLDER}/broken)
  cmake_path(GET stem FILENAME name)
  add_custom_command(
    OUTPUT ${images}/${name}.so
    COMMAND ${JM_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/driver/translate.py ${stem}.spv ${images}
            $<TARGET_FILE:ze_test_driver>
    DEPENDS driver/translate.py ${stem}.spv)
  list(APPEND libraries ${images}/${name}.so)
endforeach()
add_custom_target(ze_test_images ALL DEPENDS ${libraries})
add_dependencies(ze_test_images jm_xe)

jm_add_test(ze_plan SOURCES test_plan.c LIBRARIES jm_xe)

jm_add_test(ze_rules SOURCES test_rules.c LIBRARIES ${ZE_LOADER})
target_include_directories(test_ze_rules SYSTEM PRIVATE ${ZE_INCLUDE})
target_compile_definitions(test_ze_rules PRIVATE BROKEN_MODULE="${XE_SPIRV_FOLDER}/broken.spv")
set_tests_properties(ze_rules PROPERTIES ENVIRONMENT ZE_ENABLE_ALT_DRIVERS=$<TARGET_FILE:ze_test_driver>)

jm_add_pytest(ze_backend test_backend.py -o "pythonpath=tests tests/service")
foreach(topic capture compiler conformance)
  jm_add_pytest(ze_${topic} test_${topic}.py)
endforeach()
jm_add_pytest(ze_reductions ../cli/test_reductions.py)
set_property(TEST ze_reductions APPEND PROPERTY ENVIRONMENT
  JM_DEVICE=ze:0 ZE_TEST_POSE=bmg ZE_ENABLE_ALT_DRIVERS=$<TARGET_FILE:ze_test_driver>)
set_tests_properties(ze_capture ze_compiler ze_rules PROPERTIES LABELS plain)
set_tests_properties(ze_backend ze_conformance PROPERTIES LABELS threads)
add_dependencies(thread_tests jm-conformance jm-worker-ze jmctl service_schema ze_test_driver ze_test_images)
if(JM_SANITIZE STREQUAL thread)
  target_compile_definitions(ze_test_driver PRIVATE HIDDEN_FROM_TSAN)
endif()
