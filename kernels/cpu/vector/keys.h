/* Maxima, minima and tops all look for the greatest key. A key is a signed integer as wide as its value.
 * Equal values have equal keys, and a NaN has the greatest there is. */
#pragma once

#include "kernels/cpu/vector/vector.h"
#include "proto/arithmetic.h"

typedef int32_t vector_s32 __attribute__((vector_size(VECTOR_BYTES)));

INLINE s64 word_at(const char *words, ptrdiff_t index, int size) {
    return size == 4 ? ((const s32 *)words)[index] : ((const s64 *)words)[index];
}

INLINE void set_word(char *words, ptrdiff_t index, s64 word, int size) {
    if (size == 4)
        ((s32 *)words)[index] = (s32)word;
    else
        ((s64 *)words)[index] = word;
}

INLINE vector splat(s64 key, int size) {
    return size == 4 ? (vector)((vector_s32){0} + (s32)key) : (vector){0} + key;
}

/* All ones in each lane where x is greater. */
INLINE vector greater(vector x, vector y, int size) {
    return size == 4 ? (vector)((vector_s32)x > (vector_s32)y) : (vector)(x > y);
}

/* A bit for each such lane. */
INLINE unsigned greater_bits(vector x, vector y, int size) {
#if VECTOR_BYTES == 64
    return size == 4 ? _mm512_cmpgt_epi32_mask(x, y) : _mm512_cmpgt_epi64_mask(x, y);
#else
    return size == 4 ? INTRINSIC(movemask_ps)((vector_f32)greater(x, y, size))
                     : INTRINSIC(movemask_pd)((vector_f64)greater(x, y, size));
#endif
}

/* The bits of the lanes that hold one of `count` keys. */
INLINE unsigned present_bits(int count, int size) {
    return (1U << MIN(count, VECTOR_BYTES / size)) - 1;
}

INLINE vector greater_of(vector x, vector y, int size) {
#if VECTOR_BYTES == 64
    return size == 4 ? _mm512_max_epi32(x, y) : _mm512_max_epi64(x, y);
#else
    return y ^ ((x ^ y) & greater(x, y, size));
#endif
}

INLINE s64 greatest_lane(vector keys, int size) {
#if VECTOR_BYTES == 64
    return size == 4 ? _mm512_reduce_max_epi32(keys) : _mm512_reduce_max_epi64(keys);
#else
    s64 greatest = INT64_MIN;
    UNROLLED for (int i = 0; i < VECTOR_BYTES / size; i++) {
        s64 key = size == 4 ? ((vector_s32)keys)[i] : keys[i];
        greatest = MAX(greatest, key);
    }
    return greatest;
#endif
}

/* With `flip` -1 rather than 0, the least. */
INLINE s64 extreme_key(const char *keys, int count, s64 flip, int size) {
    const int lanes = VECTOR_BYTES / size;
    if (count < lanes) {
        s64 greatest = INT64_MIN;
        for (int i = 0; i < count; i++)
            greatest = MAX(greatest, word_at(keys, i, size) ^ flip);
        return greatest ^ flip;
    }
    vector greatest = load(keys + (count - lanes) * size) ^ flip;
    for (int i = 0; i + lanes < count; i += lanes)
        greatest = greater_of(greatest, load(keys + i * size) ^ flip, size);
    return greatest_lane(greatest, size) ^ flip;
}

/* The index to report for the span's element `at`, which is in its column `column`. */
INLINE s64 index_of(const struct fold_span *span, ptrdiff_t at, int column) {
    return span->indices ? span->indices[at] : span->origin + span->column + column;
}
