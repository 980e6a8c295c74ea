#include "server/backends/ze/modules.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "server/log.h"

/* Of the variants with a program of their own. Those with the built-in one are few, and stay. */
enum { MAX_UNUSED = 128 };

struct module {
    struct module *next;
    int users;
    ze_module_handle_t handle;
    ze_kernel_handle_t kernel;
    struct xe_variant variant;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules; /* the latest used first */

static void destroy(struct module *module) {
    if (module->kernel)
        zeKernelDestroy(module->kernel);
    if (module->handle)
        zeModuleDestroy(module->handle);
    free(module);
}

static void log_build(ze_module_build_log_handle_t log, const char *name) {
    size_t size = 0;
    char *text = zeModuleBuildLogGetString(log, &size, NULL) ? NULL : calloc(size + 1, 1);
    if (text && !zeModuleBuildLogGetString(log, &size, text) && *text)
        log_line(LOG_WARNING, "building %s: %s", name, text);
    free(text);
}

static jm_status build(struct module *module, struct failure *failure) {
    const struct xe_variant *variant = &module->variant;
    const struct xe_spirv *spirv = variant->spirv;
    uint32_t ids[XE_CONSTANT_END], count = 0;
    const void *values[XE_CONSTANT_END];
    for (uint32_t id = variant->first; id < variant->end; id++, count++) {
        ids[count] = id;
        values[count] = &variant->constants[id];
    }
    ze_module_constants_t constants = {count, ids, values};
    ze_module_desc_t description = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
                                    .format = ZE_MODULE_FORMAT_IL_SPIRV,
                                    .inputSize = spirv->end - spirv->start,
                                    .pInputModule = spirv->start,
                                    .pBuildFlags = xe_build_flags(variant),
                                    .pConstants = &constants};
    ze_module_build_log_handle_t log = NULL;
    ze_module_handle_t handle = NULL;
    jm_status status =
        DRIVER(failure, zeModuleCreate, device.context, device.handle, &description, &handle, &log);
    if (log && status)
        log_build(log, spirv->name);
    if (log)
        zeModuleBuildLogDestroy(log);
    if (!status)
        module->handle = handle;
    return status;
}

static jm_status create_kernel(struct module *module, struct failure *failure) {
    ze_kernel_desc_t description = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "run"};
    ze_kernel_handle_t kernel = NULL;
    jm_status status = DRIVER(failure, zeKernelCreate, module->handle, &description, &kernel);
    if (status)
        return status;
    module->kernel = kernel;
    status =
        DRIVER(failure, zeKernelSetGroupSize, kernel, xe_group_items(module->variant.spirv->family), 1, 1);
    /* The operands' addresses come through memory, where the driver cannot see them. */
    return status ? status
                  : DRIVER(failure, zeKernelSetIndirectAccess, kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
}

static struct module *find(const struct xe_variant *variant) {
    pthread_mutex_lock(&lock);
    struct module **link = &modules;
    while (*link && memcmp(&(*link)->variant, variant, sizeof *variant) != 0)
        link = &(*link)->next;
    struct module *module = *link;
    if (module) {
        *link = module->next;
        module->next = modules;
        modules = module;
        module->users++;
    }
    pthread_mutex_unlock(&lock);
    return module;
}

/* Adds a module, and returns the one that it displaces, or NULL. */
static struct module *insert(struct module *module) {
    pthread_mutex_lock(&lock);
    module->next = modules;
    modules = module;
    struct module **oldest = NULL, *displaced = NULL;
    int unused = 0;
    for (struct module **link = &modules; *link; link = &(*link)->next) {
        const struct xe_variant *variant = &(*link)->variant;
        bool is_built_in =
            variant->spirv->family != XE_INTERPRET && !variant->constants[XE_CONSTANT_NODE_COUNT];
        if (!(*link)->users && !is_built_in && ++unused > MAX_UNUSED)
            oldest = link;
    }
    if (oldest) {
        displaced = *oldest;
        *oldest = displaced->next;
    }
    pthread_mutex_unlock(&lock);
    return displaced;
}

jm_status module_acquire(const struct xe_variant *variant, bool may_block, struct module **module,
                         struct failure *failure) {
    *module = find(variant);
    if (*module)
        return JM_OK;
    if (!may_block)
        return JM_PENDING;
    struct module *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(failure);
    made->variant = *variant;
    made->users = 1;
    jm_status status = build(made, failure);
    if (!status)
        status = create_kernel(made, failure);
    if (status) {
        destroy(made);
        return status;
    }
    struct module *displaced = insert(made);
    if (displaced)
        destroy(displaced);
    *module = made;
    return JM_OK;
}

void module_release(struct module *module) {
    if (!module)
        return;
    pthread_mutex_lock(&lock);
    module->users--;
    pthread_mutex_unlock(&lock);
}

ze_kernel_handle_t module_kernel(const struct module *module) {
    return module->kernel;
}

void modules_close(void) {
    while (modules) {
        struct module *module = modules;
        modules = module->next;
        destroy(module);
    }
}

size_t module_bytes(const struct module *module) {
    if (!module)
        return 0;
    const struct xe_spirv *spirv = module->variant.spirv;
    pthread_mutex_lock(&lock);
    size_t share = (sizeof *module + (spirv->end - spirv->start)) / module->users;
    pthread_mutex_unlock(&lock);
    return share;
}
