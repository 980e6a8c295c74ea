/* A square of words in registers. Most shuffles stay within a piece of 16 bytes. */
#pragma once

#include "kernels/cpu/vector/vector.h"

enum { PIECE_BYTES = 16, PIECES = VECTOR_BYTES / PIECE_BYTES };

/* Hides a pointer's value. Otherwise GCC keeps one for each line of the square, on the stack. */
#define NEXT_LINE(pointer, pitch) __asm__("" : "=r"(pointer) : "0"((pointer) + (pitch)))

/* In each piece, alternates the words of the low halves of x and y, or of the high halves. */
INLINE vector zip_words(vector x, vector y, int size, bool high) {
    if (size == 4)
        return high ? INTRINSIC(unpackhi_epi32)(x, y) : INTRINSIC(unpacklo_epi32)(x, y);
    return high ? INTRINSIC(unpackhi_epi64)(x, y) : INTRINSIC(unpacklo_epi64)(x, y);
}

/* The even pieces of x and then of y, or the odd ones. */
INLINE vector unzip_pieces(vector x, vector y, bool odd) {
#if VECTOR_BYTES == 64
    return odd ? _mm512_shuffle_i64x2(x, y, 0xdd) : _mm512_shuffle_i64x2(x, y, 0x88);
#elif VECTOR_BYTES == 32
    return odd ? _mm256_permute2x128_si256(x, y, 0x31) : _mm256_permute2x128_si256(x, y, 0x20);
#else
    return odd ? y : x;
#endif
}

/* Each piece of these few lines is a small square, which is transposed where it is. */
INLINE void transpose_words(vector *lines, int size) {
    const int count = PIECE_BYTES / size;
    vector zipped[PIECE_BYTES / 4];
    UNROLLED for (int round = 0; round < __builtin_ctz(count); round++) {
        UNROLLED for (int i = 0; i < count; i++) {
            zipped[i] = zip_words(lines[i / 2], lines[(i + count) / 2], size, i % 2);
        }
        UNROLLED for (int i = 0; i < count; i++) {
            lines[i] = zipped[i];
        }
    }
}

/* Of the lines that are `step` apart. */
INLINE void transpose_pieces(vector *lines, int step) {
    vector unzipped[PIECES];
    UNROLLED for (int round = 0; round < __builtin_ctz(PIECES); round++) {
        UNROLLED for (int i = 0; i < PIECES; i++) {
            const int pair = 2 * i % PIECES;
            unzipped[i] = unzip_pieces(lines[pair * step], lines[(pair + 1) * step], 2 * i >= PIECES);
        }
        UNROLLED for (int i = 0; i < PIECES; i++) {
            lines[i * step] = unzipped[i];
        }
    }
}

/* Reads up to a square of words, `columns` lines of `rows`, as `rows` vectors. Zeros complete it. */
INLINE void load_transposed(vector lines[VECTOR_BYTES / 4], const char *from, ptrdiff_t pitch, int rows,
                            int columns, int size) {
    const int words = PIECE_BYTES / size;
    UNROLLED for (int i = 0; i < PIECES * words; i++) {
        lines[i] = i < columns ? load_part(from, rows * size) : (vector){0};
        NEXT_LINE(from, pitch);
    }
    UNROLLED for (int i = 0; i < PIECES; i++) {
        transpose_words(lines + i * words, size);
    }
    UNROLLED for (int i = 0; i < words; i++) {
        transpose_pieces(lines + i, words);
    }
}
