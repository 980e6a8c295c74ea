# What the tests labelled `threads` need; they also run under ThreadSanitizer.
add_custom_target(thread_tests)

foreach(folder unit api conformance cpu cuda nvrtc ze cli service fuzz blas python onnx wheel release)
  add_subdirectory(${folder})
endforeach()
