/* A square of words in registers. */
#pragma once

#include "kernels/cpu/vector/vector.h"

/* Alternates the words of the low halves of x and y, or of the high halves. */
// NOLINTBEGIN(bugprone-macro-parentheses): lists of numbers
#if VECTOR_BYTES == 64
#define ZIP_4(h)                                                                                         \
    h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19, h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, \
        h + 7, h + 23
#define ZIP_8(h) h, h + 8, h + 1, h + 9, h + 2, h + 10, h + 3, h + 11
#elif VECTOR_BYTES == 32
#define ZIP_4(h) h, h + 8, h + 1, h + 9, h + 2, h + 10, h + 3, h + 11
#define ZIP_8(h) h, h + 4, h + 1, h + 5
#else
#define ZIP_4(h) h, h + 4, h + 1, h + 5
#define ZIP_8(h) h, h + 2
#endif
// NOLINTEND(bugprone-macro-parentheses)
#define ZIP(x, y, size, half)                                                                                \
    ((size) == 4                                                                                             \
         ? (vector)__builtin_shufflevector((vector_u32)(x), (vector_u32)(y), ZIP_4((half)*VECTOR_BYTES / 8)) \
         : (vector)__builtin_shufflevector(x, y, ZIP_8((half)*VECTOR_BYTES / 16)))

/* Reads up to a square of words, `columns` lines of `rows`, as `rows` vectors. Zeros complete it. */
INLINE void load_transposed(vector lines[VECTOR_BYTES / 4], const char *from, ptrdiff_t pitch, int rows,
                            int columns, int size) {
    const int lanes = VECTOR_BYTES / size;
    vector zipped[VECTOR_BYTES / 4];
    UNROLLED for (int i = 0; i < lanes; i++) {
        lines[i] = i < columns ? load_part(from + i * pitch, rows * size) : (vector){0};
    }
    UNROLLED for (int round = 0; round < __builtin_ctz(lanes); round++) {
        UNROLLED for (int i = 0; i < lanes / 2; i++) {
            zipped[2 * i] = ZIP(lines[i], lines[i + lanes / 2], size, 0);
            zipped[2 * i + 1] = ZIP(lines[i], lines[i + lanes / 2], size, 1);
        }
        UNROLLED for (int i = 0; i < lanes; i++) {
            lines[i] = zipped[i];
        }
    }
}
