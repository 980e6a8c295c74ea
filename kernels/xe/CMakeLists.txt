# The Intel GPU kernels as validated SPIR-V, and the host code that plans their launches.
set(XE_SPIRV_FOLDER ${CMAKE_CURRENT_BINARY_DIR})

# LLVM's own passes stay off: they make control flow that the translator turns into invalid SPIR-V.
macro(xe_add_module name source family lanes fp64)
  set(stem ${XE_SPIRV_FOLDER}/${name})
  add_custom_command(
    OUTPUT ${stem}.spv
    COMMAND ${SPIRV_CLANG} -target spir64 -cl-std=CL2.0 -ffreestanding -O2 -Xclang -disable-llvm-passes
            -Wall -Werror -Wno-unused-function -I${PROJECT_SOURCE_DIR} -DLANES=${lanes} -DFP64=${fp64}
            -MD -MF ${stem}.d -MT ${stem}.spv -emit-llvm -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${stem}.bc
    COMMAND ${SPIRV_TRANSLATOR} --spirv-mem2reg --spirv-max-version=1.2 --spirv-ext=+SPV_INTEL_subgroups
            ${stem}.bc -o ${stem}.unchecked
    COMMAND ${SPIRV_VALIDATOR} ${stem}.unchecked
    COMMAND ${CMAKE_COMMAND} -E rename ${stem}.unchecked ${stem}.spv
    DEPENDS ${source}
    DEPFILE ${stem}.d)
  list(APPEND spirv_files ${stem}.spv)
  string(APPEND spirv_modules " X(${name}, ${family}, ${lanes}, ${fp64})")
endmacro()

set(suffixes "" _fp64)
foreach(fp64 0 1)
  list(GET suffixes ${fp64} suffix)
  xe_add_module(apply${suffix} apply.cl XE_APPLY 0 ${fp64})
  xe_add_module(interpret${suffix} interpret.cl XE_INTERPRET 0 ${fp64})
  xe_add_module(reduce${suffix} reduce.cl XE_REDUCE 0 ${fp64})
  foreach(lanes 8 16)
    xe_add_module(general${lanes}${suffix} general.cl XE_GENERAL ${lanes} ${fp64})
    xe_add_module(xmx${lanes}${suffix} xmx.cl XE_XMX ${lanes} ${fp64})
  endforeach()
  xe_add_module(xmx_block${suffix} xmx_block.cl XE_XMX_BLOCK 16 ${fp64})
endforeach()

configure_file(spirv_table.c.in spirv_table.c @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/spirv_table.c PROPERTIES OBJECT_DEPENDS "${spirv_files}")

add_library(jm_xe STATIC gpu.c layout.c module.c plan.c program.c slice.c
  ${CMAKE_CURRENT_BINARY_DIR}/spirv_table.c ${spirv_files})
target_link_libraries(jm_xe PUBLIC jm_expr jm_slicer m)
set_target_properties(jm_xe PROPERTIES SPIRV_FOLDER ${XE_SPIRV_FOLDER})
