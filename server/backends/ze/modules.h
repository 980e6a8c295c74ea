/* Compiled variants of the kernels. */
#ifndef JM_SERVER_BACKENDS_ZE_MODULES_H
#define JM_SERVER_BACKENDS_ZE_MODULES_H

#include "server/backends/module_cache.h"
#include "server/backends/ze/device.h"

/* The module's `function` is its kernel. Returns JM_PENDING if the variant needs compiling and may_block is
 * false. */
jm_status module_for_variant(const struct xe_variant *variant, bool may_block, struct module **module,
                             struct failure *failure);

void modules_close(void);

#endif
