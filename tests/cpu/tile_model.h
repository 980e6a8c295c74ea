/* A plain C model of AMX, in place of kernels/cpu/tile_instructions.h. It aborts where the hardware faults.
 *
 * TILE_MODEL=refuse makes it deny permission; TILE_MODEL=trace prints each shape that is configured. */
#pragma once

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MODEL_TILES = 8, MODEL_ROWS = 16, MODEL_BYTES = 64, MODEL_WORDS = MODEL_BYTES / 4 };

static _Thread_local struct model_tile {
    int rows, bytes;
    union {
        uint8_t bytes[MODEL_ROWS][MODEL_BYTES];
        uint32_t words[MODEL_ROWS][MODEL_WORDS];
        float floats[MODEL_ROWS][MODEL_WORDS];
    } as;
} model_tiles[MODEL_TILES];

static inline bool model_mode_is(const char *mode) {
    const char *setting = getenv("TILE_MODEL");
    return setting && strcmp(setting, mode) == 0;
}

static inline void model_require(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "tile model: fault: %s\n", rule);
        abort();
    }
}

static inline bool tiles_exist(void) {
    return true;
}

static inline int tiles_request(void) {
    return model_mode_is("refuse") ? EPERM : 0;
}

static inline void model_configure(const uint8_t config[64]) {
    static const uint8_t palette_1[16] = {1};
    model_require(memcmp(config, palette_1, sizeof palette_1) == 0, "palette 1, and zeros after it");
    memset(model_tiles, 0, sizeof model_tiles);
    for (int i = 0; i < 2 * MODEL_TILES; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): it misses the zeroing by an initialiser
        int rows = config[48 + i], bytes = ((const uint16_t *)(config + 16))[i];
        model_require(rows <= MODEL_ROWS && bytes <= MODEL_BYTES && !rows == !bytes, "a tile's size");
        model_require(i < MODEL_TILES || !rows, "only eight tiles");
        if (rows) {
            model_tiles[i].rows = rows;
            model_tiles[i].bytes = bytes;
        }
    }
    if (model_mode_is("trace"))
        fprintf(stderr, "tile model: %d rows, %d columns, %d words\n", model_tiles[0].rows,
                model_tiles[0].bytes / 4, model_tiles[4].bytes / 4);
}

static inline struct model_tile *model_tile(int number) {
    model_require(model_tiles[number].rows && model_tiles[number].bytes % 4 == 0, "a configured tile");
    return &model_tiles[number];
}

static inline void model_load(int number, const char *from, ptrdiff_t pitch) {
    struct model_tile *tile = model_tile(number);
    for (int r = 0; r < tile->rows; r++)
        memcpy(tile->as.bytes[r], from + r * pitch, tile->bytes);
}

static inline void model_store(int number, char *to, ptrdiff_t pitch) {
    const struct model_tile *tile = model_tile(number);
    for (int r = 0; r < tile->rows; r++)
        memcpy(to + r * pitch, tile->as.bytes[r], tile->bytes);
}

static inline float model_flush(float value) {
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

static inline float model_bf16(uint32_t word, int half) {
    union {
        uint32_t bits;
        float value;
    } widened = {word >> 16 * half << 16};
    return model_flush(widened.value);
}

static inline int model_byte(uint32_t word, int index, char sign) {
    int byte = (int)(word >> 8 * index & 0xff);
    return sign == 's' && byte > INT8_MAX ? byte - 256 : byte;
}

/* One element. Even and odd products of bf16 are summed apart, as Intel's manual has it. */
static inline void model_dot(const char *instruction, struct model_tile *sums, const struct model_tile *a,
                             const struct model_tile *b, int r, int c) {
    bool is_bf16 = instruction[4] == 'f';
    float halves[2] = {0, 0};
    for (int w = 0; w < b->rows; w++) {
        uint32_t x = a->as.words[r][w], y = b->as.words[w][c];
        for (int i = 0; is_bf16 && i < 2; i++)
            halves[i] = model_flush((float)(halves[i] + (double)model_bf16(x, i) * model_bf16(y, i)));
        for (int i = 0; !is_bf16 && i < 4; i++)
            sums->as.words[r][c] +=
                (uint32_t)(model_byte(x, i, instruction[4]) * model_byte(y, i, instruction[5]));
    }
    if (is_bf16)
        sums->as.floats[r][c] =
            model_flush(model_flush(sums->as.floats[r][c]) + model_flush(halves[0] + halves[1]));
}

static inline void model_multiply(const char *instruction, int sums_number, int a_number, int b_number) {
    struct model_tile *sums = model_tile(sums_number), *a = model_tile(a_number), *b = model_tile(b_number);
    model_require(sums->rows == a->rows && sums->bytes == b->bytes && a->bytes == 4 * b->rows,
                  "matching shapes");
    for (int r = 0; r < sums->rows; r++) {
        for (int c = 0; c < sums->bytes / 4; c++)
            model_dot(instruction, sums, a, b, r, c);
    }
}

#define TILES_CONFIGURE(config) model_configure((const uint8_t *)(config))
#define TILES_RELEASE() memset(model_tiles, 0, sizeof model_tiles)
#define TILE_ZERO(tile) memset(&model_tile(tile)->as, 0, sizeof model_tiles->as)
#define TILE_LOAD model_load
#define TILE_STREAM model_load
#define TILE_STORE model_store
#define TILE_MULTIPLY(instruction, sums, a, b) model_multiply(#instruction, sums, a, b)
