/* Preloaded into the CUDA worker, this makes the GPU pass for the older one that JM_TEST_ARCH names, such as
 * 75. The worker then plans for that GPU, and runs the PTX that was written for it. */
#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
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

static __typeof__(cuDeviceGetAttribute) *real_get_attribute;
static __typeof__(cuModuleLoadData) *real_load;
static int posed_arch;

static int real_attribute(CUdevice_attribute which, CUdevice device) {
    int value = 0;
    real_get_attribute(&value, which, device);
    return value;
}

static int least(int x, int y) {
    return x < y ? x : y;
}

/* A GPU never passes for more than it is. */
static CUresult get_attribute(int *value, CUdevice_attribute which, CUdevice device) {
    const char *wanted = getenv("JM_TEST_ARCH");
    int real_arch = real_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) * 10 +
                    real_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    posed_arch = wanted ? least((int)strtol(wanted, NULL, 10), real_arch) : real_arch;
    CUresult result = real_get_attribute(value, which, device);
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = posed_arch / 10;
    else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = posed_arch % 10;
    else if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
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

/* The worker finds the driver's functions by name. */
EXPORTED void *dlsym(void *restrict handle, const char *restrict name) {
    __typeof__(dlsym) *real_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *function = real_dlsym(handle, name);
    if (function && strcmp(name, "cuDeviceGetAttribute") == 0) {
        real_get_attribute = function;
        return get_attribute;
    }
    if (function && strcmp(name, "cuModuleLoadData") == 0) {
        real_load = function;
        return load;
    }
    return function;
}

/* Machine code for the older GPU would not load. */
EXPORTED nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    return nvrtcGetPTXSize(prog, cubinSizeRet);
}

EXPORTED nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    return nvrtcGetPTX(prog, cubin);
}
