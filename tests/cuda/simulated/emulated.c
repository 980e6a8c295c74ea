#include "tests/cuda/simulated/emulated.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/arithmetic.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/simulated/simulated.h"

enum { PARAMETER_ALIGNMENT = 128, PLAIN_SHARED_BYTES = 48 << 10 };

bool is_emulated(const void *image) {
    const Elf64_Ehdr *header = image;
    return strncmp(image, ELFMAG "\2", SELFMAG + 1) == 0 && header->e_machine != EM_CUDA;
}

CUresult emulated_load(CUmodule *module, const void *image) {
    const Elf64_Ehdr *header = image;
    ssize_t size = (ssize_t)header->e_shoff + (ssize_t)header->e_shnum * header->e_shentsize;
    char path[] = P_tmpdir "/jm-module-XXXXXX";
    int file = mkstemp(path);
    if (file < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *module = write(file, image, size) == size ? dlopen(path, RTLD_NOW) : NULL;
    close(file);
    unlink(path);
    if (!*module)
        fprintf(stderr, "cannot load an emulated module: %s\n", dlerror());
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

/* Modules and their functions last as long as the process. */
CUresult emulated_function(CUfunction *function, CUmodule module, const char *name) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "emulated_%s", name);
    const struct emulated_kernel *kernel = dlsym(module, symbol);
    if (!kernel || !(*function = malloc(sizeof **function)))
        return CUDA_ERROR_NOT_FOUND;
    **function = (struct CUfunc_st){"", EMULATED, kernel, PLAIN_SHARED_BYTES};
    return CUDA_SUCCESS;
}

bool wants_emulation(const char *name) {
    for (const char *list = getenv("JM_EMULATED_KERNELS"); list && *list; list += strspn(list, ",")) {
        size_t length = strcspn(list, ",");
        if (strncmp(name, list, length) == 0)
            return true;
        list += length;
    }
    return false;
}

struct emulated_launch *emulated_launch_of(const CUlaunchConfig *config, CUfunction function,
                                           void **parameters) {
    const struct emulated_kernel *kernel = function->emulated;
    size_t offsets[MOST_PARAMETERS + 1] = {
        round_up(sizeof(struct emulated_launch) + sizeof(void *[MOST_PARAMETERS]), PARAMETER_ALIGNMENT)};
    for (int i = 0; i < kernel->parameter_count; i++)
        offsets[i + 1] = offsets[i] + round_up(kernel->parameter_sizes[i], PARAMETER_ALIGNMENT);
    if ((int)config->sharedMemBytes > function->most_shared_bytes)
        return NULL;
    struct emulated_launch *launch = aligned_alloc(PARAMETER_ALIGNMENT, offsets[kernel->parameter_count]);
    if (!launch)
        return NULL;
    *launch = (struct emulated_launch){kernel,
                                       {config->gridDimX, config->gridDimY, config->gridDimZ},
                                       {config->blockDimX, config->blockDimY, config->blockDimZ},
                                       1,
                                       config->sharedMemBytes,
                                       (void **)(launch + 1)};
    for (int i = 0; i < kernel->parameter_count; i++)
        launch->parameters[i] =
            memcpy((char *)launch + offsets[i], parameters[i], kernel->parameter_sizes[i]);
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch->cluster = config->attrs[i].value.clusterDim.x;
    return launch;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    int most;
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    if (hfunc->kind != EMULATED || attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_SUCCESS;
    hfunc->most_shared_bytes = value;
    return value <= most ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* With the driver's limits, for the three dimensions and the types that jm uses. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                cuuint32_t tensorRank, void *globalAddress, const cuuint64_t *globalDim,
                                const cuuint64_t *globalStrides, const cuuint32_t *boxDim,
                                const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
                                CUtensorMapFloatOOBfill oobFill) {
    struct tensor_map map = {globalAddress,
                             .element_size = tensorDataType == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                                             : tensorDataType == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                             : tensorDataType == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8
                                                                                                : 4,
                             .swizzle_bytes = swizzle ? 16 << swizzle : 0,
                             .rounds_to_tf32 = tensorDataType == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
    uint32_t line = boxDim[0] * map.element_size;
    bool is_valid = tensorRank == 3 && ((uintptr_t)globalAddress | line) % 16 == 0 &&
                    (!swizzle || line <= map.swizzle_bytes);
    for (int i = 0; i < 3 && is_valid; i++) {
        map.sizes[i] = globalDim[i];
        map.box[i] = boxDim[i];
        map.pitches[i % 2] = globalStrides[i % 2];
        is_valid = (globalDim[i] - 1) >> 32 == 0 && boxDim[i] - 1 < 256 && globalStrides[i % 2] % 16 == 0;
    }
    memcpy(tensorMap, &map, sizeof map);
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
