#pragma once

#include <stdlib.h>
#include <string.h>

/* For a draft that is to be kept. Shrinking it in place would let the heap grow without bound, since no later
 * draft would fit in the hole that it leaves. Without memory, it stays as it is. */
static inline void *trimmed(void *draft, size_t bytes) {
    void *exact = malloc(bytes);
    if (!exact)
        return draft;
    memcpy(exact, draft, bytes);
    free(draft);
    return exact;
}
