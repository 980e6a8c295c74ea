add_library(jm_onnx MODULE
  claim.c factory.c ort.c part.c provider.c read.c
  operators/elementwise.c operators/family.c operators/lookups.c operators/norms.c operators/operators.c
  operators/products.c operators/reductions.c operators/shapes.c operators/views.c
  runtime/engine.c runtime/lane.c runtime/weights.c
  translate/builder.c translate/model.c translate/translate.c translate/value.c)
target_include_directories(jm_onnx SYSTEM PRIVATE ${JM_ONNX_INCLUDE})
target_link_libraries(jm_onnx PRIVATE jm jm_reference Threads::Threads m)
target_link_options(jm_onnx PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,defs)
set_target_properties(jm_onnx PROPERTIES OUTPUT_NAME jmonnx C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
install(TARGETS jm_onnx LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT base)

# The Python package in the build folder finds the plugin as an installed one does.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/jm)
file(CREATE_LINK ../../lib ${PROJECT_BINARY_DIR}/python/jm/lib SYMBOLIC)
