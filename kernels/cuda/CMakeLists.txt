include(Embed.cmake)

# The families' host code, which needs no device code to be built.
add_library(jm_cuda_families STATIC
  host/apply.c
  host/attention.c
  host/attention_launch.c
  host/blocking.c
  host/chain.c
  host/codegen.c
  host/driver.c
  host/families.c
  host/general.c
  host/interpreter.c
  host/launch.c
  host/narrow.c
  host/narrow_cost.c
  host/narrow_launch.c
  host/narrow_stream.c
  host/scaled.c
  host/shallow.c
  host/speeds.c
  host/operand_layout.c
  host/reduce.c
  host/recent_programs.c
  host/row_codegen.c
  host/row_kernel.c
  host/sweep.c
  host/sweep_cost.c
  host/sweep_launch.c
  host/sweep_top.c
  host/take.c
  host/tensor_map.c
  host/tiled.c
  host/tiled_launch.c
  host/tiny.c
  host/top.c
  host/unaligned.c
  host/writer.c
)
target_include_directories(jm_cuda_families SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(jm_cuda_families PUBLIC jm_types CUDA::cudart m)

# Device code: jm_add_cuda_kernels(NAME VERSION...)
jm_add_cuda_kernels(apply 75 90)
jm_add_cuda_kernels(general 75)
jm_add_cuda_kernels(interpreter 75)
jm_add_cuda_kernels(dmma 90a)
jm_add_cuda_kernels(moves 75 90)
jm_add_cuda_kernels(portable 75 80)
jm_add_cuda_kernels(repack 75 90)
jm_add_cuda_kernels(shallow 75)
jm_add_cuda_kernels(tiny 75)
jm_add_cuda_kernels(unaligned 80 90)
jm_add_cuda_kernels(wgmma 90a)
jm_add_cuda_kernels(small 80 90a)

get_directory_property(images JM_CUDA_IMAGES)
add_library(jm_cuda_images STATIC)
jm_embed(jm_cuda_images embedded_images ${CMAKE_CURRENT_BINARY_DIR} .fatbin ${images})

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} device/* abi/*)
add_library(jm_cuda_sources STATIC)
jm_embed(jm_cuda_sources embedded_sources ${PROJECT_SOURCE_DIR} "" ${sources}
  kernels/expr/function_table.h kernels/expr/ir_ops.h proto/jm_types.h proto/type_table.h)
