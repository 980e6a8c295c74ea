#include "server/backends/cuda/jit/modules.h"

#include <elf.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/embedded.h"
#include "server/backends/cuda/device.h"
#include "server/backends/cuda/jit/cache.h"
#include "server/log.h"

enum { MOST_IMAGES = 32, MOST_IDLE_MODULES = 256 };

static CUmodule built_in[MOST_IMAGES]; /* NULL where an image does not suit this GPU */
static struct cache cache = {.most_bytes = 256 * MIB};

void modules_open(const char *cache_folder) {
    cache.folder = cache_folder;
    for (int i = 0; i < MOST_IMAGES && embedded_images[i].name; i++) {
        cudaError_t result = from_driver(driver.cuModuleLoadData(&built_in[i], embedded_images[i].bytes));
        if (result)
            built_in[i] = NULL;
        /* Some images are for other GPUs alone. */
        if (result && result != cudaErrorNoKernelImageForDevice)
            log_line(LOG_WARNING, "cannot load the built-in kernels of %s.cu (%s), so NVRTC compiles them",
                     embedded_images[i].name, cudaGetErrorString(result));
    }
}

static atomic_uint_fast64_t unloaded;

uint64_t modules_unloaded(void) {
    return unloaded;
}

static void unload(struct module *module) {
    unloaded++;
    driver.cuModuleUnload(module->handle);
}

void modules_close(void) {
    modules_trim(0, unload);
}

static CUresult get_function(CUmodule handle, const struct entry *entry, CUfunction *function) {
    CUresult result = driver.cuModuleGetFunction(function, handle, entry->name);
    if (result || !entry->shared_bytes)
        return result;
    return driver.cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     entry->shared_bytes);
}

static bool find_built_in(const struct entry *entry, CUfunction *function) {
    for (int i = 0; i < MOST_IMAGES && embedded_images[i].name; i++)
        if (built_in[i] && strcmp(embedded_images[i].name, entry->file) == 0)
            return get_function(built_in[i], entry, function) == CUDA_SUCCESS;
    return false;
}

/* Replaces PTX by machine code. The driver would otherwise compile it as it loads, while all launches wait.
 */
static cudaError_t assemble(char **image, size_t *size) {
    CUlinkState linker;
    void *code = NULL;
    CUresult result = driver.cuLinkCreate(0, NULL, NULL, &linker);
    if (result)
        return from_driver(result);
    result = driver.cuLinkAddData(linker, CU_JIT_INPUT_PTX, *image, *size, "entry.ptx", 0, NULL, NULL);
    result = result ? result : driver.cuLinkComplete(linker, &code, size);
    free(*image);
    *image = result ? NULL : malloc(*size);
    if (*image)
        memcpy(*image, code, *size);
    driver.cuLinkDestroy(linker);
    return result || *image ? from_driver(result) : cudaErrorMemoryAllocation;
}

static jm_status load(const void *source, struct module *module, struct failure *failure) {
    const struct compilation *compilation = source;
    device_enter();
    char *image = cache_find(&cache, module->key);
    if (!image) {
        size_t size;
        if (compile(compilation, &image, &size, failure))
            return failure->code;
        if (memcmp(image, ELFMAG, SELFMAG) != 0 &&
            device_check(assemble(&image, &size), "assembling the compiled program", failure)) {
            free(image);
            return failure->code;
        }
        cache_keep(&cache, module->key, image, size);
    }
    device_pause();
    modules_trim(MOST_IDLE_MODULES, unload);
    CUfunction function = NULL;
    CUmodule handle = NULL;
    CUresult result = driver.cuModuleLoadData(&handle, image);
    if (!result && (result = get_function(handle, compilation->entry, &function)))
        driver.cuModuleUnload(handle);
    device_resume();
    if (!result) {
        module->handle = handle;
        module->function = function;
        module->bytes = malloc_usable_size(image); /* the driver has a copy */
    }
    free(image);
    return device_check(from_driver(result), "loading the compiled program", failure);
}

jm_status find_function(const struct compilation *compilation, bool may_block, struct module **module,
                        CUfunction *function, struct failure *failure) {
    *module = NULL;
    if (!compilation->program && find_built_in(compilation->entry, function))
        return JM_OK;
    char *key = compilation_key(compilation);
    if (!key)
        return FAIL_NO_MEMORY(failure);
    jm_status status = module_acquire(key, strlen(key) + 1, load, compilation, may_block, module, failure);
    free(key);
    if (!status)
        *function = (*module)->function;
    return status;
}
