#include "kernels/cuda/host/driver.h"

#include <cuda_runtime_api.h>

struct driver driver;

static jm_status find(const char *name, void **function, struct failure *failure) {
#if CUDART_VERSION >= 12050
    /* As of CUDA 12.0, since a driver refuses a version later than its own. */
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, NULL);
#else
    cudaError_t error = cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL);
#endif
    if (!error && *function)
        return JM_OK;
    return FAIL(failure, JM_ERROR_UNSUPPORTED, "finding %s in the NVIDIA driver: %s", name,
                cudaGetErrorString(error ? error : cudaErrorSymbolNotFound));
}

jm_status driver_load(struct failure *failure) {
    jm_status status = JM_OK;
#define DRIVER_FIND(name) status = status ? status : find(#name, (void **)&driver.name, failure);
    DRIVER_FUNCTIONS(DRIVER_FIND)
#undef DRIVER_FIND
    return status;
}
