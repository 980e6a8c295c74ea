#include "server/backends/ze/modules.h"

#include <stdlib.h>

#include "server/log.h"

/* Of the variants with a program of their own. Those with the built-in one are few, and stay. */
enum { MAX_UNUSED = 128 };

static void unload(struct module *module) {
    if (module->function)
        zeKernelDestroy(module->function);
    if (module->handle)
        zeModuleDestroy(module->handle);
    module->function = module->handle = NULL;
}

static void log_build(ze_module_build_log_handle_t log, const char *name) {
    size_t size = 0;
    char *text = zeModuleBuildLogGetString(log, &size, NULL) ? NULL : calloc(size + 1, 1);
    if (text && !zeModuleBuildLogGetString(log, &size, text) && *text)
        log_line(LOG_WARNING, "building %s: %s", name, text);
    free(text);
}

static jm_status build(const struct xe_variant *variant, struct module *module, struct failure *failure) {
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

static jm_status create_kernel(enum xe_family family, struct module *module, struct failure *failure) {
    ze_kernel_desc_t description = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "run"};
    ze_kernel_handle_t kernel = NULL;
    jm_status status = DRIVER(failure, zeKernelCreate, module->handle, &description, &kernel);
    if (status)
        return status;
    module->function = kernel;
    status = DRIVER(failure, zeKernelSetGroupSize, kernel, xe_group_items(family), 1, 1);
    /* The operands' addresses come through memory, where the driver cannot see them. */
    return status ? status
                  : DRIVER(failure, zeKernelSetIndirectAccess, kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
}

static jm_status load(const void *source, struct module *module, struct failure *failure) {
    const struct xe_variant *variant = source;
    const struct xe_spirv *spirv = variant->spirv;
    modules_trim(MAX_UNUSED, unload);
    if (build(variant, module, failure) || create_kernel(spirv->family, module, failure)) {
        unload(module);
        return failure->code;
    }
    module->bytes = spirv->end - spirv->start; /* going by its source */
    module->stays = spirv->family != XE_INTERPRET && !variant->constants[XE_CONSTANT_NODE_COUNT];
    return JM_OK;
}

jm_status module_for_variant(const struct xe_variant *variant, bool may_block, struct module **module,
                             struct failure *failure) {
    return module_acquire(variant, sizeof *variant, load, variant, may_block, module, failure);
}

void modules_close(void) {
    modules_trim(0, unload);
}
