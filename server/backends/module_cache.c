#include "server/backends/module_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t loaded = PTHREAD_COND_INITIALIZER;
static struct link modules = LIST_OF(modules); /* the latest used first */

static struct module *find_or_create(const void *key, size_t key_size) {
    FOR_EACH (module, struct module, link, &modules)
        if (module->key_size == key_size && memcmp(module->key, key, key_size) == 0)
            return module;
    struct module *module = calloc(1, sizeof *module + key_size);
    if (module)
        memcpy(module->key, key, module->key_size = key_size);
    return module;
}

/* With the lock held, which it drops while it works. */
static jm_status ensure_loaded(struct module *module, load_module *load, const void *source, bool may_block,
                               struct failure *failure) {
    while (module->is_loading && may_block)
        pthread_cond_wait(&loaded, &lock);
    if (module->is_loaded)
        return JM_OK;
    if (!may_block)
        return JM_PENDING;
    module->is_loading = true;
    pthread_mutex_unlock(&lock);
    jm_status status = load(source, module, failure);
    pthread_mutex_lock(&lock);
    module->is_loading = false;
    module->is_loaded = status == JM_OK;
    pthread_cond_broadcast(&loaded);
    return status;
}

jm_status module_acquire(const void *key, size_t key_size, load_module *load, const void *source,
                         bool may_block, struct module **acquired, struct failure *failure) {
    pthread_mutex_lock(&lock);
    struct module *module = find_or_create(key, key_size);
    jm_status status = module ? JM_OK : FAIL_NO_MEMORY(failure);
    if (module) {
        list_remove(&module->link);
        list_insert_after(&modules, &module->link);
        module->users++;
        status = ensure_loaded(module, load, source, may_block, failure);
        module->users -= status != JM_OK;
    }
    pthread_mutex_unlock(&lock);
    *acquired = status ? NULL : module;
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
    size_t share = (sizeof *module + module->key_size + module->bytes) / module->users;
    pthread_mutex_unlock(&lock);
    return share;
}

void modules_trim(int kept, void (*unload)(struct module *module)) {
    struct link surplus = LIST_OF(surplus);
    int idle = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH (module, struct module, link, &modules) {
        if (kept == 0 || (!module->users && !module->stays && ++idle > kept)) {
            list_remove(&module->link);
            list_append(&surplus, &module->link);
        }
    }
    pthread_mutex_unlock(&lock);
    FOR_EACH (module, struct module, link, &surplus) {
        if (module->is_loaded)
            unload(module);
        free(module);
    }
}
