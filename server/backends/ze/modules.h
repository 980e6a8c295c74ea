/* Compiled variants of the kernels, shared between plans and kept for a while after the last. */
#ifndef JM_SERVER_BACKENDS_ZE_MODULES_H
#define JM_SERVER_BACKENDS_ZE_MODULES_H

#include "server/backends/ze/device.h"

struct module;

/* Returns JM_PENDING if the variant needs compiling and may_block is false. */
jm_status module_acquire(const struct xe_variant *variant, bool may_block, struct module **module,
                         struct failure *failure);
/* One user's share of the memory that the module holds, going by its source. NULL is allowed. */
size_t module_bytes(const struct module *module);

void module_release(struct module *module); /* never calls the driver; takes NULL */
ze_kernel_handle_t module_kernel(const struct module *module);

void modules_close(void);

#endif
