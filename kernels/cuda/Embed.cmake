# Compiling device code ahead of time, and putting it and its sources inside the worker.

set(JM_CUDA_ARCHS native CACHE STRING
  "GPUs that get machine code besides sm_90: native (this machine's), common, or a list such as 80;86")

# Sets jm_cuda_archs. Any other GPU's driver must compile PTX when the worker first starts.
function(jm_choose_cuda_archs)
  set(wanted ${JM_CUDA_ARCHS})
  if(wanted STREQUAL "common")
    set(wanted 75 80 86 90 100 120) # sm_89 runs the code for sm_86, and so on within each major version
  elseif(wanted STREQUAL "native")
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" wanted "${listing}")
    string(REGEX REPLACE "[.\n]" "" wanted "${wanted}")
  elseif(NOT wanted MATCHES "^[0-9]+(;[0-9]+)*$")
    message(FATAL_ERROR "JM_CUDA_ARCHS is '${JM_CUDA_ARCHS}', and must be native, common, or a list such as 80;86")
  endif()
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
  set(archs 90)
  foreach(arch ${wanted})
    if(arch GREATER_EQUAL 75 AND known MATCHES "sm_${arch}\n")
      list(APPEND archs ${arch})
    else()
      message(STATUS "jm: no machine code for sm_${arch}: it is older than sm_75, or newer than this toolkit")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES archs)
  list(SORT archs COMPARE NATURAL)
  list(JOIN archs ", sm_" names)
  message(STATUS "jm: CUDA machine code for sm_${names}; JM_CUDA_ARCHS adds others")
  set(jm_cuda_archs ${archs} PARENT_SCOPE)
endfunction()
jm_choose_cuda_archs()

# Compiles device/NAME.cu in each version given, oldest first. A plain number such as 75 gives PTX, which serves that
# GPU and later ones; 90a serves Hopper alone. Each of jm_cuda_archs gets the newest that serves it, as machine code.
function(jm_add_cuda_kernels name)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  foreach(arch ${jm_cuda_archs})
    set(newest "")
    foreach(version ${ARGN})
      if(version STREQUAL "${arch}a")
        set(newest -gencode=arch=compute_${version},code=sm_${version})
      elseif(NOT version MATCHES "a$" AND version LESS_EQUAL arch)
        set(newest -gencode=arch=compute_${version},code=sm_${arch})
      endif()
    endforeach()
    list(APPEND flags ${newest})
  endforeach()
  list(REMOVE_ITEM ARGN 90a)
  foreach(version ${ARGN})
    list(APPEND flags -gencode=arch=compute_${version},code=compute_${version})
  endforeach()
  if(JM_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++17 --fmad=false -Xfatbin=-compress-all ${flags}
      -I${PROJECT_SOURCE_DIR} -MD -MF ${image}.d -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/device/${name}.cu
    DEPENDS device/${name}.cu
    DEPFILE ${image}.d)
  set_property(DIRECTORY APPEND PROPERTY JM_CUDA_IMAGES ${name})
endfunction()

# Adds to the target a `struct embedded` array that holds FOLDER/NAME followed by SUFFIX for each name.
function(jm_embed target array folder suffix)
  set(text "#include \"kernels/cuda/host/embedded.h\"\n")
  foreach(name ${ARGN})
    string(MAKE_C_IDENTIFIER ${array}_${name} symbol)
    list(APPEND paths ${folder}/${name}${suffix})
    string(APPEND text "extern const char ${symbol}[];\n"
      "__asm__(\".pushsection .rodata; .balign 16; .globl ${symbol}; .hidden ${symbol}; ${symbol}: "
      ".incbin \\\"${folder}/${name}${suffix}\\\"; .byte 0; .popsection\");\n")
    string(APPEND rows "{\"${name}\", ${symbol}}, ")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${array}.c)
  file(CONFIGURE OUTPUT ${source} CONTENT "${text}const struct embedded ${array}[] = {${rows}{0, 0}};\n")
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${paths}")
  target_sources(${target} PRIVATE ${source})
endfunction()
