/* A hash for the names and checksums of files, and for finding constants. It guards against accidents only.
 */
#pragma once

#define XXH_INLINE_ALL
#include <string.h>
#include <xxhash.h>

/* Each call goes on from an earlier hash, or from 0. Where the calls divide the bytes matters. */
static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    return XXH64(bytes, size, hash);
}

static inline uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, strlen(text));
}
