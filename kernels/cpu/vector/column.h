/* A tile of one column, as a search for one query has. The outer product would fill one lane of each vector.
 * Here the rows of a are transposed in registers, so a lane is a row, and each sum keeps its order along K.
 */
#pragma once

#include "kernels/cpu/vector/outer_product.h"
#include "kernels/cpu/vector/square.h"

INLINE vector add_square(vector sums, const struct tile_product *tile, int first, int words, int rows,
                         multiply_add *add) {
    vector square[VECTOR_BYTES / 4];
    load_transposed(square, tile->a + first * 4, tile->a_pitch, words, rows, 4);
    UNROLLED for (int w = 0; w < VECTOR_BYTES / 4; w++) {
        if (w < words)
            sums = add(sums, square[w], broadcast(tile->b + (first + w) * tile->b_pitch, 4));
    }
    return sums;
}

/* Words are 4 bytes, and those of a row of a lie side by side. */
INLINE void multiply_column(const struct tile_product *tile, multiply_add *add) {
    enum { LANES = VECTOR_BYTES / 4 };
    char lanes[LANES][4] = {{0}};
    for (int r = 0; tile->from && r < tile->rows; r++)
        memcpy(lanes[r], tile->from + r * tile->from_pitch, 4);
    vector sums = load(*lanes);
    const char *const *ahead = tile->ahead;
    int w = 0;
    for (; tile->rows == LANES && w + LANES <= tile->words; w += LANES) {
        for (int i = 0; i < LANES * VECTOR_BYTES / PREFETCH_RUN && ahead != tile->ahead_end; i++)
            prefetch_run(*ahead++);
        sums = add_square(sums, tile, w, LANES, LANES, add);
    }
    for (; w < tile->words; w += LANES)
        sums = add_square(sums, tile, w, tile->words - w < LANES ? tile->words - w : LANES, tile->rows, add);
    store(*lanes, sums);
    for (int r = 0; r < tile->rows; r++)
        memcpy(tile->to + r * tile->to_pitch, lanes[r], 4);
}

/* Narrower vectors have no quick way to transpose. */
enum { COLUMN_ROWS = VECTOR_BYTES == 64 ? VECTOR_BYTES / 4 : 0 };

/* Defines a micro-kernel's routine. In one function, the two kinds of tile upset each other's registers. */
#define TILE_OR_COLUMN(name, add)                                                          \
    static __attribute__((noinline)) void name##_column(const struct tile_product *tile) { \
        multiply_column(tile, add);                                                        \
    }                                                                                      \
    static void name(const struct tile_product *tile) {                                    \
        if (COLUMN_ROWS > 0 && tile->rows > TILE_ROWS)                                     \
            name##_column(tile);                                                           \
        else                                                                               \
            multiply_tile(tile, add, 4, false);                                            \
    }
