/* Compiled programs on disk. An entry holds its whole key and a checksum, so a damaged or foreign file is
 * only a miss. Failures are silent, since compiling again always works. Any thread may call these. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct cache {
    const char *folder;  /* NULL: nothing is kept */
    uint64_t most_bytes; /* past this, the least recently used entries go */
};

/* Returns the image, to be released with free(), or NULL. */
char *cache_find(const struct cache *cache, const char *key);

void cache_keep(const struct cache *cache, const char *key, const char *image, size_t size);
