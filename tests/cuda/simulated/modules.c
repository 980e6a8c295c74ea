/* The driver's entry points, and modules. No device code runs: a kernel is known by its name, and those that
 * are not known do nothing, so that the worker withdraws them. */
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/driver.h"
#include "tests/cuda/simulated/simulated.h"

static const char machine_code[] = ELFMAG;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (!current_gpu()->loads_built_in && strncmp(image, ELFMAG, SELFMAG) != 0)
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    *module = (CUmodule)machine_code;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name,
                       unsigned numOptions, CUjit_option *options, void **optionValues) {
    static const char mark[] = "\n.target sm_";
    const char *target = memmem(data, size, mark, strlen(mark));
    char *end = NULL;
    bool suits = target && strtol(target + strlen(mark), &end, 10) <= current_gpu()->arch && *end != 'a';
    return type == CU_JIT_INPUT_PTX && suits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    static struct CUfunc_st functions[] = {{"general_", PRODUCT}, {"tiny_", PRODUCT},     {"copy_", COPY},
                                           {"apply_", DOUBLE},    {"small_", SMALL_JOBS}, {"fault", TRAP},
                                           {"", UNKNOWN_KERNEL}};
    *function = functions;
    while (strncmp(name, (*function)->prefix, strlen((*function)->prefix)) != 0)
        ++*function;
    return CUDA_SUCCESS;
}

static cudaError_t find_entry_point(const char *symbol, void **function) {
    *function = NULL;
#define OFFER(name)                 \
    if (strcmp(symbol, #name) == 0) \
        *function = (name);
    DRIVER_FUNCTIONS(OFFER)
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    int version;
    cudaDriverGetVersion(&version);
    return (int)cudaVersion > version ? cudaErrorInvalidValue : find_entry_point(symbol, funcPtr);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
    return find_entry_point(symbol, funcPtr);
}
#endif

/* clang-format off */
ANSWER(CUresult, cuModuleUnload, (CUmodule module), )
ANSWER(CUresult, cuFuncSetAttribute, (CUfunction function, CUfunction_attribute which, int value), )
ANSWER(CUresult, cuLinkCreate, (unsigned count, CUjit_option *options, void **values, CUlinkState *state),
       current_gpu(); *state = (CUlinkState)machine_code)
ANSWER(CUresult, cuLinkComplete, (CUlinkState state, void **image, size_t *size),
       *image = state; *size = sizeof machine_code)
ANSWER(CUresult, cuLinkDestroy, (CUlinkState state), )
ANSWER(CUresult, cuLaunchKernelEx,
       (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra), )
ANSWER(CUresult, cuTensorMapEncodeTiled,
       (CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *sizes,
        const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
        CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill), )
/* clang-format on */
