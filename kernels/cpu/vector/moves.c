/* Rearranging elements: the inner loops of packing, and of a program's loads and stores. */
#include "kernels/cpu/vector/square.h"
#include "proto/arithmetic.h"

/* Loads come several at a time: where speculative store bypass is off, each waits for the stores before it.
 */
enum { BURST = 4 };

INLINE void transpose_square(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch, int rows,
                             int columns, int size) {
    const int lanes = VECTOR_BYTES / size;
    vector lines[VECTOR_BYTES / 4];
    load_transposed(lines, from, from_pitch, rows, columns, size);
    UNROLLED for (int i = 0; i < lanes; i++) {
        if (i < rows)
            store_part(to, lines[i], columns * size);
        NEXT_LINE(to, to_pitch);
    }
}

INLINE void transpose(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch, int rows,
                      int columns, int size) {
    const int lanes = VECTOR_BYTES / size;
    for (int column = 0; column < columns; column += lanes) {
        for (int row = 0; row < rows; row += lanes) {
            char *target = to + row * to_pitch + column * size;
            const char *source = from + column * from_pitch + row * size;
            if (row + lanes <= rows && column + lanes <= columns)
                transpose_square(target, to_pitch, source, from_pitch, lanes, lanes, size);
            else
                transpose_square(target, to_pitch, source, from_pitch, MIN(lanes, rows - row),
                                 MIN(lanes, columns - column), size);
        }
    }
}

static void copy_rows(struct grid to, struct grid from, int rows, int bytes) {
    const int whole = bytes & -VECTOR_BYTES;
    for (int row = 0; row < rows; row++) {
        char *target = to.data + row * to.pitch;
        const char *source = from.data + row * from.pitch;
        int i = 0;
        for (; i + BURST * VECTOR_BYTES <= whole; i += BURST * VECTOR_BYTES) {
            vector burst[BURST];
            UNROLLED for (int v = 0; v < BURST; v++) {
                burst[v] = load(source + i + v * VECTOR_BYTES);
            }
            UNROLLED for (int v = 0; v < BURST; v++) {
                store(target + i + v * VECTOR_BYTES, burst[v]);
            }
        }
        for (; i < whole; i += VECTOR_BYTES)
            store(target + i, load(source + i));
        if (whole < bytes)
            store_part(target + whole, load_part(source + whole, bytes - whole), bytes - whole);
    }
}

INLINE void copy_elements(struct grid to, struct grid from, int rows, int columns, int size) {
    for (int row = 0; row < rows; row++) {
        char *target = to.data + row * to.pitch;
        const char *source = from.data + row * from.pitch;
        if (from.stride == 0 && to.stride == size && (size == 4 || size == 8)) {
            vector value = broadcast(source, size);
            int left = columns * size;
            for (; left > BURST * VECTOR_BYTES;
                 left -= BURST * VECTOR_BYTES, target += BURST * VECTOR_BYTES) {
                UNROLLED for (int v = 0; v < BURST; v++) {
                    store(target + v * VECTOR_BYTES, value);
                }
            }
            for (; left > VECTOR_BYTES; left -= VECTOR_BYTES, target += VECTOR_BYTES)
                store(target, value);
            store_part(target, value, left);
        } else if (from.stride == 0 && to.stride == size) {
            char value[16];
            memcpy(value, source, size);
            VECTORISED for (int i = 0; i < columns; i++) {
                memcpy(target + (ptrdiff_t)i * size, value, size);
            }
        } else {
            for (int i = 0; i < columns; i++)
                memmove(target + i * to.stride, source + i * from.stride, size);
        }
    }
}

static struct grid turned(struct grid grid) {
    return (struct grid){grid.data, grid.stride, grid.pitch};
}

static void copy_along_rows(struct grid to, struct grid from, int rows, int columns, int size) {
    bool crosses = to.stride == size && from.pitch == size && rows > 2 && columns > 2;
    if (to.stride == size && from.stride == size)
        copy_rows(to, from, rows, columns * size);
    else if (size == 4 && crosses)
        transpose(to.data, to.pitch, from.data, from.stride, rows, columns, 4);
    else if (size == 8 && crosses)
        transpose(to.data, to.pitch, from.data, from.stride, rows, columns, 8);
    else if (size == 1)
        copy_elements(to, from, rows, columns, 1);
    else if (size == 2)
        copy_elements(to, from, rows, columns, 2);
    else if (size == 4)
        copy_elements(to, from, rows, columns, 4);
    else if (size == 8)
        copy_elements(to, from, rows, columns, 8);
    else
        copy_elements(to, from, rows, columns, 16);
}

static void copy(const struct grid *to, const struct grid *from, int rows, int columns, int size) {
    if (columns == 1 || (to->stride != size && to->pitch == size && rows > 1))
        copy_along_rows(turned(*to), turned(*from), columns, rows, size);
    else
        copy_along_rows(*to, *from, rows, columns, size);
}

static void pad(char *out, ptrdiff_t out_pitch, const char *in, ptrdiff_t pitch, int rows, int bytes,
                int padded) {
    for (int r = 0; r < rows; r++, out += out_pitch, in += pitch) {
        int i = 0;
        for (; i + VECTOR_BYTES <= bytes; i += VECTOR_BYTES)
            store(out + i, load(in + i));
        for (; i < padded; i += VECTOR_BYTES)
            store(out + i, i < bytes ? load_part(in + i, bytes - i) : (vector){0});
    }
}

/* Widens a vector's worth of elements to words, or only the first `count` of them. */
INLINE vector_u32 widen(const char *from, int count, int size) {
    vector part = count < VECTOR_BYTES / 4 ? load_part(from, count * size) : (vector){0};
    const void *narrow = count < VECTOR_BYTES / 4 ? (const void *)&part : from;
#if VECTOR_BYTES == 64
    return (vector_u32)(size == 2 ? _mm512_cvtepu16_epi32(_mm256_loadu_si256(narrow))
                                  : _mm512_cvtepu8_epi32(_mm_loadu_si128(narrow)));
#elif VECTOR_BYTES == 32
    return (vector_u32)(size == 2 ? _mm256_cvtepu16_epi32(_mm_loadu_si128(narrow))
                                  : _mm256_cvtepu8_epi32(_mm_loadu_si64(narrow)));
#else
    vector halves =
        size == 2 ? _mm_loadu_si64(narrow) : _mm_unpacklo_epi8(_mm_loadu_si32(narrow), (vector){0});
    return (vector_u32)_mm_unpacklo_epi16(halves, (vector){0});
#endif
}

INLINE vector interleaved(const char *in, ptrdiff_t pitch, int present, int count, int size) {
    vector_u32 words = widen(in, count, size);
    UNROLLED for (int row = 1; row < 4 / size; row++) {
        if (row < present)
            words |= widen(in + row * pitch, count, size) << 8 * size * row;
    }
    return (vector)words;
}

INLINE void interleave_rows(char *out, ptrdiff_t out_pitch, const char *in, ptrdiff_t pitch, int rows,
                            int columns, int size) {
    const int lanes = VECTOR_BYTES / 4, group = 4 / size;
    for (int left = rows; left > 0;
         left -= BURST * group, in += BURST * group * pitch, out += BURST * out_pitch) {
        int done = 0;
        for (; left >= BURST * group && done + lanes <= columns; done += lanes) {
            vector burst[BURST];
            UNROLLED for (int w = 0; w < BURST; w++) {
                burst[w] = interleaved(in + w * group * pitch + done * size, pitch, group, lanes, size);
            }
            UNROLLED for (int w = 0; w < BURST; w++) {
                store(out + w * out_pitch + 4 * done, burst[w]);
            }
        }
        for (; done < columns; done += lanes) {
            int count = MIN(lanes, columns - done);
            for (int w = 0; w < BURST && w * group < left; w++) {
                const char *from = in + w * group * pitch + done * size;
                store_part(out + w * out_pitch + 4 * done,
                           interleaved(from, pitch, left - w * group, count, size), 4 * count);
            }
        }
    }
}

static void interleave(char *out, ptrdiff_t out_pitch, const char *in, ptrdiff_t pitch, int rows, int columns,
                       int size) {
    if (size == 2)
        interleave_rows(out, out_pitch, in, pitch, rows, columns, 2);
    else
        interleave_rows(out, out_pitch, in, pitch, rows, columns, 1);
}

/* The sign bit of each pair's real part, or of its imaginary part. */
INLINE vector signs_of_pairs(bool imaginary, int part_size) {
    vector_u64 signs;
    UNROLLED for (int i = 0; i < VECTOR_BYTES / 8; i++) {
        signs[i] = part_size == 4 ? UINT64_C(1) << (imaginary ? 63 : 31) : (u64)(i % 2 == imaginary) << 63;
    }
    return (vector)signs;
}

INLINE vector swap_parts(vector pairs, int part_size) {
    enum { NEIGHBOURS = _MM_SHUFFLE(2, 3, 0, 1), HALVES = _MM_SHUFFLE(1, 0, 3, 2) };
    return part_size == 4 ? INTRINSIC(shuffle_epi32)(pairs, (int)NEIGHBOURS)
                          : INTRINSIC(shuffle_epi32)(pairs, (int)HALVES);
}

INLINE void expand_pairs(char *by_real, char *by_imaginary, const char *in, int count, int part_size,
                         bool conjugate_a, bool conjugate_b) {
    const vector real = signs_of_pairs(false, part_size), imaginary = signs_of_pairs(true, part_size);
    const vector conjugating = conjugate_b ? imaginary : (vector){0},
                 turning = conjugate_a ? imaginary : real;
    for (int done = 0, left = 2 * count * part_size; left > 0; done += VECTOR_BYTES, left -= VECTOR_BYTES) {
        int bytes = MIN(left, VECTOR_BYTES);
        vector pairs = load_part(in + done, bytes) ^ conjugating;
        store_part(by_real + done, pairs, bytes);
        store_part(by_imaginary + done, swap_parts(pairs, part_size) ^ turning, bytes);
    }
}

static void expand_complex(char *by_real, char *by_imaginary, const char *in, int count, int part_size,
                           bool conjugate_a, bool conjugate_b) {
    if (part_size == 4)
        expand_pairs(by_real, by_imaginary, in, count, 4, conjugate_a, conjugate_b);
    else
        expand_pairs(by_real, by_imaginary, in, count, 8, conjugate_a, conjugate_b);
}

/* With x = x1 + x2 + x3, the words pair up as a1*b1 + a1*b2, a2*b1 + a2*b2 and a1*b3 + a3*b1. An infinity
 * appears in the first product only, since the others could turn it into NaN. */
static void split(char *out, ptrdiff_t pitch, const char *in, int count, bool is_b) {
    const u32 exponent = 0x7f80;
    VECTORISED for (int i = 0; i < count; i++) {
        f32 value = ((const f32 *)in)[i];
        u32 truncated = bits_of(value) >> 16, rounded = round_bits(bits_of(value), 16);
        bool finite = (truncated & exponent) != exponent;
        u32 high = (finite & ((rounded & exponent) != exponent)) ? rounded : truncated;
        high |= value != value ? 0x40 : 0;
        f32 rest = finite ? value - float_of(high << 16) : 0;
        u32 first = finite ? high : 0;
        u32 second = round_bits(bits_of(rest), 16);
        u32 third = round_bits(bits_of(rest - float_of(second << 16)), 16);
        ((u32 *)out)[i] = high | (is_b ? second : first) << 16;
        ((u32 *)(out + pitch))[i] = (is_b ? first : second) | second << 16;
        ((u32 *)(out + 2 * pitch))[i] = is_b ? third | first << 16 : first | third << 16;
    }
}

static void count_up(int64_t *out, int rows, int columns, int64_t first, int row_step, int column_step) {
    enum { LANES = VECTOR_BYTES / sizeof *out };
    vector start;
    UNROLLED for (int i = 0; i < LANES; i++) {
        start[i] = i * column_step;
    }
    for (int r = 0; r < rows; r++, out += columns) {
        vector_u64 values = (vector_u64)start + (u64)(first + r * row_step);
        for (int c = 0; c < columns; c += LANES, values += (u64)LANES * column_step)
            store((char *)(out + c), (vector)values);
    }
}

static void flip_signs(char *bytes, int count) {
    VECTORISED for (int i = 0; i < count; i++) {
        bytes[i] ^= INT8_MIN;
    }
}

const struct moves OF_ISA(moves) = {copy, pad, interleave, expand_complex, split, count_up, flip_signs};
