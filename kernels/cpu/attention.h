/* Attention, with no more scores at a time than a strip of queries has with a chunk of keys.
 *
 * An item is a block of one matrix's queries, and a pass takes it through one chunk. Each row keeps its
 * greatest score so far, and its weights' total and its weighted values relative to that. Chunks and strips
 * start at fixed places, so a row's bits depend on neither the blocks, the threads nor other segments. */
#pragma once

#include "kernels/cpu/nest.h"

enum {
    KEY_CHUNK = 320, /* whole tiles, and rows of scores that fall in different sets of the cache */
    WIDEST_HEAD = 256,
    TALLEST_STRIP = 32,
    MOST_STRIPS = 16 /* in a block */
};

static inline int strip_height(const struct microkernel *kernel) {
    return TALLEST_STRIP / kernel->rows * kernel->rows;
}

/* The keys that the first `rows` queries may attend to; at least 1. The bound is a whole number of tiles, so
 * that a strip reads the same values in any block. */
static inline int64_t keys_seen_by(const struct problem *problem, int64_t rows) {
    if (!problem->is_causal || problem->causal_offset >= problem->n - rows)
        return problem->n;
    return MIN(problem->n, round_up(MAX(1, rows + problem->causal_offset), 2 * VECTOR_GRAIN));
}

double attention_pass(const struct work *work, struct cursor *cursor, struct pace *pace,
                      struct scratch *scratch);
