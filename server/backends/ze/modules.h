/* Compiled variants of the kernels. */
#ifndef JM_SERVER_BACKENDS_ZE_MODULES_H
#define JM_SERVER_BACKENDS_ZE_MODULES_H

#include "server/backends/module_cache.h"
#include "server/backends/ze/device.h"

/* Returns JM_PENDING if the variant needs compiling and may_block is false. */
jm_status module_for_variant(const struct xe_variant *variant, bool may_block, struct module **module,
                             struct failure *failure);

static inline ze_kernel_handle_t module_kernel(const struct module *module) {
    return module->function;
}

void modules_close(void);

#endif
