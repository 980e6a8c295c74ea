/* A device's compiled modules, shared between plans and kept for a while after the last. For any thread. */
#pragma once

#include "proto/failure.h"
#include "proto/list.h"

struct module {
    struct link link;
    int users;
    bool is_loading, is_loaded;

    /* The back end's to set as it loads. */
    void *handle, *function;
    size_t bytes;
    bool stays; /* however long it is idle */

    size_t key_size;
    char key[];
};

/* If it fails, it leaves the module as it was. */
typedef jm_status load_module(const void *source, struct module *module, struct failure *failure);

/* Sets `module` to the key's, which stays loaded until module_release. One caller loads it from `source`
 * while the others wait. Returns JM_PENDING in place of either if may_block is false. */
jm_status module_acquire(const void *key, size_t key_size, load_module *load, const void *source,
                         bool may_block, struct module **module, struct failure *failure);

/* Both take NULL, and never call the driver. The bytes are one user's share. */
void module_release(struct module *module);
size_t module_bytes(const struct module *module);

/* Unloads the modules that have been idle longest, until `kept` are left. At the end, 0 unloads all. */
void modules_trim(int kept, void (*unload)(struct module *module));
