foreach(example first kmeans network search tiles)
  add_executable(example-${example} ${example}.c)
  target_link_libraries(example-${example} PRIVATE jm)
  set_target_properties(example-${example} PROPERTIES
    OUTPUT_NAME ${example} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()

if(JM_ONNX)
  string(REGEX REPLACE "/include(/onnxruntime.*)?$" "" onnxruntime_root ${JM_ONNX_INCLUDE})
  find_library(JM_ONNX_LIBRARY onnxruntime HINTS ${onnxruntime_root}/lib)
endif()
if(JM_ONNX AND JM_ONNX_LIBRARY)
  add_executable(example-embed embed.c)
  target_include_directories(example-embed SYSTEM PRIVATE ${JM_ONNX_INCLUDE})
  target_link_libraries(example-embed PRIVATE ${JM_ONNX_LIBRARY})
  set_target_properties(example-embed PROPERTIES
    OUTPUT_NAME embed RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endif()
