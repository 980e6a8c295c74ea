/* Compiled variants of the kernels. */
#pragma once

#include "server/backends/module_cache.h"
#include "server/backends/ze/device.h"

/* The module's `function` is its kernel. Returns JM_PENDING if the variant needs compiling and may_block is
 * false. */
jm_status module_for_variant(const struct xe_variant *variant, bool may_block, struct module **module,
                             struct failure *failure);

void modules_close(void);
