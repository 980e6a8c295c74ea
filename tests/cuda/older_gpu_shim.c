/* Preloaded into the CUDA worker, this makes the GPU pass for the older one that JM_TEST_ARCH names, such as
 * 75. The worker then plans for that GPU, and runs the PTX that was written for it. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define FATBIN_MAGIC 0xba55ed50

enum { FATBIN_PTX = 1 };

struct fatbin {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t bytes;
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes;
    uint32_t unused[3], arch;
};

static __typeof__(cuModuleLoadData) *real_load;
static int posed_arch;

static int real_attribute(enum cudaDeviceAttr which, int device) {
    int value = 0;
    REAL(cudaDeviceGetAttribute)(&value, which, device);
    return value;
}

static int least(int x, int y) {
    return x < y ? x : y;
}

/* A GPU never passes for more than it is. */
EXPORTED cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    const char *wanted = getenv("JM_TEST_ARCH");
    int real_arch = real_attribute(cudaDevAttrComputeCapabilityMajor, device) * 10 +
                    real_attribute(cudaDevAttrComputeCapabilityMinor, device);
    posed_arch = wanted ? least((int)strtol(wanted, NULL, 10), real_arch) : real_arch;
    cudaError_t result = REAL(cudaDeviceGetAttribute)(value, attr, device);
    if (attr == cudaDevAttrComputeCapabilityMajor)
        *value = posed_arch / 10;
    else if (attr == cudaDevAttrComputeCapabilityMinor)
        *value = posed_arch % 10;
    else if (attr == cudaDevAttrMaxSharedMemoryPerBlockOptin)
        *value = least(*value, (posed_arch == 75 ? 64 : posed_arch == 80 ? 163 : 99) * 1024);
    return result;
}

static size_t size_of(const struct fatbin_entry *entry) {
    return entry->header_bytes + entry->bytes;
}

/* Hands the driver only the entry that it would take for the older GPU. */
static CUresult load(CUmodule *module, const void *image) {
    const struct fatbin *whole = image;
    if (whole->magic != FATBIN_MAGIC)
        return real_load(module, image);
    const struct fatbin_entry *newest = NULL;
    for (size_t offset = 0; offset < whole->bytes;) {
        const struct fatbin_entry *entry = (const void *)((const char *)image + whole->header_bytes + offset);
        if (entry->kind == FATBIN_PTX && (int)entry->arch <= posed_arch &&
            (!newest || entry->arch > newest->arch))
            newest = entry;
        offset += size_of(entry);
    }
    if (!newest)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    struct fatbin *part = malloc(sizeof *part + size_of(newest));
    if (!part)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *part = (struct fatbin){FATBIN_MAGIC, whole->version, sizeof *part, size_of(newest)};
    memcpy(part + 1, newest, size_of(newest));
    CUresult result = real_load(module, part);
    free(part);
    return result;
}

static cudaError_t intercept(cudaError_t result, const char *name, void **function) {
    if (!result && strcmp(name, "cuModuleLoadData") == 0) {
        real_load = *function;
        *function = load;
    }
    return result;
}

#if CUDART_VERSION >= 12050
EXPORTED cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                                      unsigned cudaVersion, unsigned long long flags,
                                                      enum cudaDriverEntryPointQueryResult *driverStatus) {
    return intercept(
        REAL(cudaGetDriverEntryPointByVersion)(symbol, funcPtr, cudaVersion, flags, driverStatus), symbol,
        funcPtr);
}
#else
EXPORTED cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    return intercept(REAL(cudaGetDriverEntryPoint)(symbol, funcPtr, flags, driverStatus), symbol, funcPtr);
}
#endif

/* Machine code for the older GPU would not load. */
EXPORTED nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    return nvrtcGetPTXSize(prog, cubinSizeRet);
}

EXPORTED nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    return nvrtcGetPTX(prog, cubin);
}
