/* Finds the function for an entry: built in, already loaded, on disk, or else compiled. */
#pragma once

#include "server/backends/cuda/jit/compiler.h"
#include "server/backends/module_cache.h"

/* Loads the built-in images that suit this GPU. */
void modules_open(const char *cache_folder);
void modules_close(void);

/* How many have been unloaded so far. */
uint64_t modules_unloaded(void);

/* Returns JM_PENDING if that would be slow and may_block is false. Sets `module`, which keeps the function
 * loaded until module_release, or to NULL for one that is built in. */
jm_status find_function(const struct compilation *compilation, bool may_block, struct module **module,
                        CUfunction *function, struct failure *failure);
