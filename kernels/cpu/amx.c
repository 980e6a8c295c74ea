/* The AMX micro-kernel: up to 2x2 tiles of sums (0 to 3), from two tiles of a (4, 5) and two of b (6, 7).
 * Each tile is configured to exactly the part of the product that it covers, so edges need no padding. */
#include "kernels/cpu/amx.h"

#ifndef TILE_INSTRUCTIONS
#define TILE_INSTRUCTIONS "kernels/cpu/tile_instructions.h"
#endif
#include TILE_INSTRUCTIONS

#define INLINE static inline __attribute__((always_inline))

enum { WORD = 4, PREFETCHES_PER_ROUND = 2 };
enum product { BF16, UNSIGNED_UNSIGNED, UNSIGNED_SIGNED, SIGNED_UNSIGNED, SIGNED_SIGNED };

struct tile_config {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
};

/* The rows of the upper and lower tiles, the columns of the left and right, and the words; or zeros. */
static _Thread_local struct shape { int rows[2], columns[2], words; } configured;

static void set_tile(struct tile_config *config, int tile, int rows, int words) {
    config->rows[tile] = (uint8_t)rows;
    config->bytes[tile] = (uint16_t)(words * WORD);
}

static void configure(const struct tile_product *tile) {
    int top = tile->rows < tile->tile_rows ? tile->rows : tile->tile_rows;
    int left = tile->columns < tile->tile_columns ? tile->columns : tile->tile_columns;
    const int bottom = tile->rows - top, right = tile->columns - left;
    /* A tile that is not used may have any shape. */
    if (configured.words == tile->tile_words && configured.rows[0] == top && configured.columns[0] == left &&
        (!bottom || configured.rows[1] == bottom) && (!right || configured.columns[1] == right))
        return;
    configured = (struct shape){{top, bottom ? bottom : top}, {left, right ? right : left}, tile->tile_words};
    const int *rows = configured.rows, *columns = configured.columns;
    _Alignas(CACHE_LINE) struct tile_config config = {.palette = 1};
    for (int i = 0; i < 2; i++) {
        set_tile(&config, 2 * i, rows[i], columns[0]);
        set_tile(&config, 2 * i + 1, rows[i], columns[1]);
        set_tile(&config, 4 + i, rows[i], tile->tile_words);
        set_tile(&config, 6 + i, tile->tile_words, columns[i]);
    }
    TILES_CONFIGURE(&config);
}

#define MULTIPLY(product, sums, a, b)         \
    switch (product) {                        \
    case BF16:                                \
        TILE_MULTIPLY(tdpbf16ps, sums, a, b); \
        break;                                \
    case UNSIGNED_UNSIGNED:                   \
        TILE_MULTIPLY(tdpbuud, sums, a, b);   \
        break;                                \
    case UNSIGNED_SIGNED:                     \
        TILE_MULTIPLY(tdpbusd, sums, a, b);   \
        break;                                \
    case SIGNED_UNSIGNED:                     \
        TILE_MULTIPLY(tdpbsud, sums, a, b);   \
        break;                                \
    case SIGNED_SIGNED:                       \
        TILE_MULTIPLY(tdpbssd, sums, a, b);   \
    }

/* Applies `action` to each tile of sums in use, at its place in a matrix. */
#define FOR_SUMS(action, matrix, pitch)                                     \
    do {                                                                    \
        action(0, matrix, pitch);                                           \
        if (wide)                                                           \
            action(1, (matrix) + right, pitch);                             \
        if (tall)                                                           \
            action(2, (matrix) + tile->tile_rows * (pitch), pitch);         \
        if (tall && wide)                                                   \
            action(3, (matrix) + tile->tile_rows * (pitch) + right, pitch); \
    } while (0)
#define CLEAR(number, matrix, pitch) TILE_ZERO(number)

/* a is used again for the next columns, so b and the sums are streamed past it, to leave it in L1. */
INLINE void multiply_tiles(const struct tile_product *tile, enum product product, bool tall, bool wide) {
    const ptrdiff_t a_pitch = tile->a_pitch, b_pitch = tile->b_pitch, depth = tile->tile_words;
    const ptrdiff_t right = (ptrdiff_t)tile->tile_columns * WORD, below = tile->tile_rows * a_pitch;
    if (tile->from)
        FOR_SUMS(TILE_STREAM, tile->from, tile->from_pitch);
    else
        FOR_SUMS(CLEAR, NULL, 0);

    const char *a = tile->a, *b = tile->b;
    const char *const *ahead = tile->ahead, *const *ahead_end = tile->ahead_end;
    for (ptrdiff_t left = tile->words; left > 0; left -= depth, a += depth * WORD, b += depth * b_pitch) {
        TILE_STREAM(6, b, b_pitch);
        TILE_LOAD(4, a, a_pitch);
        MULTIPLY(product, 0, 4, 6)
        if (tall) {
            TILE_LOAD(5, a + below, a_pitch);
            MULTIPLY(product, 2, 5, 6)
        }
        if (wide) {
            TILE_STREAM(7, b + right, b_pitch);
            MULTIPLY(product, 1, 4, 7)
        }
        if (tall && wide)
            MULTIPLY(product, 3, 5, 7)
        for (int i = 0; i < PREFETCHES_PER_ROUND && ahead != ahead_end; i++)
            prefetch_run(*ahead++);
    }
    FOR_SUMS(TILE_STORE, tile->to, tile->to_pitch);
}

INLINE void multiply(const struct tile_product *tile, enum product product) {
    configure(tile);
    bool tall = tile->rows > tile->tile_rows, wide = tile->columns > tile->tile_columns;
    if (tall && wide)
        multiply_tiles(tile, product, true, true);
    else
        multiply_tiles(tile, product, tall, wide);
}

static void multiply_bf16(const struct tile_product *tile) {
    multiply(tile, BF16);
}

static void multiply_int8(const struct tile_product *tile) {
    if (tile->a_signed && tile->b_signed)
        multiply(tile, SIGNED_SIGNED);
    else if (tile->a_signed)
        multiply(tile, SIGNED_UNSIGNED);
    else if (tile->b_signed)
        multiply(tile, UNSIGNED_SIGNED);
    else
        multiply(tile, UNSIGNED_UNSIGNED);
}

/* The peak is 256 products of words in a cycle, but a loaded machine was measured at under a third of it. */
#define AMX_MICROKERNEL(run, style, element) \
    { run, style, element, 2 * AMX_ROWS, 2 * AMX_WORDS, AMX_WORDS, true, .speed = 75 }

const struct microkernel amx_bf16 = AMX_MICROKERNEL(multiply_bf16, STYLE_TILES, JM_BF16);
const struct microkernel amx_int8 = AMX_MICROKERNEL(multiply_int8, STYLE_TILES, JM_S8);
const struct microkernel amx_split = AMX_MICROKERNEL(multiply_bf16, STYLE_SPLIT, JM_F32);

bool amx_enable(int *refusal) {
    bool exists = tiles_exist();
    *refusal = exists ? tiles_request() : 0;
    return exists && *refusal == 0;
}

void amx_rest(void) {
    if (configured.words)
        TILES_RELEASE();
    configured.words = 0;
}
