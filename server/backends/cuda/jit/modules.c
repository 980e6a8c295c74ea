#include "server/backends/cuda/jit/modules.h"

#include <elf.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/embedded.h"
#include "server/backends/cuda/device.h"
#include "server/backends/cuda/jit/cache.h"
#include "server/log.h"

enum { MOST_IMAGES = 32, MOST_IDLE_MODULES = 256 };

struct module {
    struct module *next;
    char *key;
    int users;
    size_t bytes;
    bool is_loading; /* by some helper, for which the others wait */
    CUmodule handle;
    CUfunction function;
};

static CUmodule built_in[MOST_IMAGES]; /* NULL where an image does not suit this GPU */
static struct cache cache = {.most_bytes = 256 * MIB};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t loaded = PTHREAD_COND_INITIALIZER;
static struct module *modules; /* the latest used first */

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

static void destroy(struct module *module) {
    if (module->handle)
        driver.cuModuleUnload(module->handle);
    free(module->key);
    free(module);
}

void modules_close(void) {
    for (struct module *next; modules; modules = next) {
        next = modules->next;
        destroy(modules);
    }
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

/* With the lock held. Takes the key's module out of the list, if it is there. */
static struct module *take(const char *key) {
    for (struct module **link = &modules; *link; link = &(*link)->next) {
        struct module *module = *link;
        if (strcmp(module->key, key) == 0) {
            *link = module->next;
            return module;
        }
    }
    return NULL;
}

/* Takes out the module that has been idle longest, if too many are. */
static struct module *take_surplus(void) {
    pthread_mutex_lock(&lock);
    int idle = 0;
    struct module *oldest = NULL;
    for (struct module *module = modules; module; module = module->next)
        if (module->users == 0) {
            idle++;
            oldest = module;
        }
    oldest = idle > MOST_IDLE_MODULES ? take(oldest->key) : NULL;
    pthread_mutex_unlock(&lock);
    return oldest;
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

static jm_status load(const struct compilation *compilation, struct module *module, struct failure *failure) {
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
    for (struct module *surplus; (surplus = take_surplus());)
        destroy(surplus);
    CUmodule handle = NULL;
    CUresult result = driver.cuModuleLoadData(&handle, image);
    if (!result && (result = get_function(handle, compilation->entry, &module->function)))
        driver.cuModuleUnload(handle);
    device_resume();
    module->bytes = strlen(module->key) + malloc_usable_size(image); /* the driver has a copy */
    free(image);
    if (!result)
        module->handle = handle;
    return device_check(from_driver(result), "loading the compiled program", failure);
}

/* With the lock held. Returns the key's module, loaded or not, with one more user. Takes over the key. */
static struct module *enlist(char *key) {
    struct module *module = take(key);
    if (module || !(module = calloc(1, sizeof *module)))
        free(key);
    else
        module->key = key;
    if (module) {
        module->users++;
        module->next = modules;
        modules = module;
    }
    return module;
}

/* With the lock held, which it drops while it works. */
static jm_status ensure_loaded(const struct compilation *compilation, struct module *module, bool may_block,
                               struct failure *failure) {
    while (module->is_loading && may_block)
        pthread_cond_wait(&loaded, &lock);
    if (!module->is_loading && module->handle)
        return JM_OK;
    if (!may_block)
        return JM_PENDING;
    module->is_loading = true;
    pthread_mutex_unlock(&lock);
    jm_status status = load(compilation, module, failure);
    pthread_mutex_lock(&lock);
    module->is_loading = false;
    pthread_cond_broadcast(&loaded);
    return status;
}

jm_status module_acquire(const struct compilation *compilation, bool may_block, struct module **acquired,
                         CUfunction *function, struct failure *failure) {
    *acquired = NULL;
    if (!compilation->program && find_built_in(compilation->entry, function))
        return JM_OK;
    char *key = compilation_key(compilation);
    if (!key)
        return FAIL_NO_MEMORY(failure);
    pthread_mutex_lock(&lock);
    struct module *module = enlist(key);
    jm_status status =
        module ? ensure_loaded(compilation, module, may_block, failure) : FAIL_NO_MEMORY(failure);
    if (status == JM_OK) {
        *acquired = module;
        *function = module->function;
    } else if (module) {
        module->users--;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void module_release(struct module *module) {
    if (!module)
        return;
    pthread_mutex_lock(&lock);
    module->users--;
    pthread_mutex_unlock(&lock);
}

size_t module_bytes(const struct module *module) {
    if (!module)
        return 0;
    pthread_mutex_lock(&lock);
    size_t share = module->bytes / module->users;
    pthread_mutex_unlock(&lock);
    return share;
}
