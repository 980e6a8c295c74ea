/* Preloaded into the CUDA worker, this takes away the GPU's memory pools, and refuses to pin any client's
 * buffer. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    __typeof__(cudaDeviceGetAttribute) *real = dlsym(RTLD_NEXT, "cudaDeviceGetAttribute");
    cudaError_t result = real(value, attr, device);
    if (attr == cudaDevAttrMemoryPoolsSupported)
        *value = 0;
    return result;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags) {
    (void)ptr, (void)size, (void)flags;
    return cudaErrorNotSupported;
}
