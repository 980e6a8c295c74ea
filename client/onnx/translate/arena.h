/* Memory that is freed all at once. A zeroed arena is empty. */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

struct arena {
    struct arena_block {
        struct arena_block *next;
        max_align_t bytes[];
    } * blocks;
};

/* Zeroed, or NULL. */
static inline void *arena_take(struct arena *arena, size_t size) {
    struct arena_block *block = calloc(1, sizeof *block + size);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

static inline void *arena_copy(struct arena *arena, const void *bytes, size_t size) {
    void *copy = arena_take(arena, size);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

static inline void arena_free(struct arena *arena) {
    for (struct arena_block *block; (block = arena->blocks); free(block))
        arena->blocks = block->next;
}
