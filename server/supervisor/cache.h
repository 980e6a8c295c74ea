/* The inventory on disk, so that a daemon can answer queries while its workers start. */
#pragma once

#include "server/supervisor/cache.pb-c.h"

/* A folder that only this user can use, made if need be; "" if there can be none. */
const char *cache_folder(void);

/* For message_free. NULL if the cache is missing, damaged or stale. */
Cache__File *cache_load(void);

/* Sets the key. A failure costs only the next start's speed, and is logged. */
void cache_save(Cache__File *file);
