/* The micro-kernels that need nothing beyond a width's basic instructions. */
#include "kernels/cpu/vector/column.h"

/* With the intrinsics, GCC moves the sums from register to register. */
INLINE vector add_f32(vector sum, vector a, vector b) {
#ifdef __FMA__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return (vector)((vector_f32)sum + (vector_f32)a * (vector_f32)b);
#endif
}

INLINE vector add_f64(vector sum, vector a, vector b) {
#ifdef __FMA__
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return (vector)((vector_f64)sum + (vector_f64)a * (vector_f64)b);
#endif
}

/* For 8-bit operands, widened first: the instruction that takes bytes saturates. */
INLINE vector add_s16(vector sum, vector a, vector b) {
    return (vector)((vector_u32)sum + (vector_u32)INTRINSIC(madd_epi16)(a, b));
}

INLINE vector add_s64(vector sum, vector a, vector b) {
    return (vector)((vector_u64)sum + (vector_u64)a * (vector_u64)b);
}

TILE_OR_COLUMN(multiply_f32, add_f32)

static void multiply_f64(const struct tile_product *tile) {
    multiply_tile(tile, add_f64, 8, false);
}

static void multiply_s16(const struct tile_product *tile) {
    multiply_tile(tile, add_s16, 4, false);
}

static void multiply_s64(const struct tile_product *tile) {
    multiply_tile(tile, add_s64, 8, false);
}

enum { DOT_ROWS = 4, DOT_COLUMNS = TILE_VECTORS };

/* Adds a vector's lanes to the sum at (row, column). */
INLINE void finish_dot(const struct tile_product *tile, int row, int column, vector lanes, int size) {
    const char *from = tile->from ? tile->from + row * tile->from_pitch + column * size : NULL;
    char *to = tile->to + row * tile->to_pitch + column * size;
#if VECTOR_BYTES == 64
    f32 narrow = _mm512_reduce_add_ps((vector_f32)lanes);
    f64 wide = _mm512_reduce_add_pd((vector_f64)lanes);
#else
    f32 narrow = 0;
    f64 wide = 0;
    UNROLLED for (int i = 0; i < VECTOR_BYTES / 8; i++) {
        narrow += ((vector_f32)lanes)[2 * i] + ((vector_f32)lanes)[2 * i + 1];
        wide += ((vector_f64)lanes)[i];
    }
#endif
    if (size == 4)
        *(f32 *)to = from ? *(const f32 *)from + narrow : narrow;
    else
        *(f64 *)to = from ? *(const f64 *)from + wide : wide;
}

INLINE void add_dots(vector sums[DOT_ROWS][DOT_COLUMNS], const char *const *a_rows,
                     const char *const *b_columns, int offset, int bytes, multiply_add *add, int columns) {
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        vector a = load_part(a_rows[r] + offset, bytes);
        UNROLLED for (int c = 0; c < columns; c++) {
            sums[r][c] = add(sums[r][c], a, load_part(b_columns[c] + offset, bytes));
        }
    }
}

/* Rows and columns past the tile's repeat its last, and are not stored. */
INLINE void dot_products(const struct tile_product *tile, multiply_add *add, int size, int columns) {
    vector sums[DOT_ROWS][DOT_COLUMNS] = {{{0}}};
    const char *a_rows[DOT_ROWS], *b_columns[DOT_COLUMNS];
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        a_rows[r] = tile->a + (r < tile->rows ? r : tile->rows - 1) * tile->a_pitch;
    }
    UNROLLED for (int c = 0; c < columns; c++) {
        b_columns[c] = tile->b + (c < tile->columns ? c : tile->columns - 1) * tile->b_pitch;
    }
    const char *const *ahead = tile->ahead;
    int bytes = tile->words * size, offset = 0;
    for (; offset + VECTOR_BYTES <= bytes; offset += VECTOR_BYTES) {
        if (ahead != tile->ahead_end)
            prefetch_run(*ahead++);
        add_dots(sums, a_rows, b_columns, offset, VECTOR_BYTES, add, columns);
    }
    if (offset < bytes)
        add_dots(sums, a_rows, b_columns, offset, bytes - offset, add, columns);
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
        UNROLLED for (int c = 0; c < columns; c++) {
            if (r < tile->rows && c < tile->columns)
                finish_dot(tile, r, c, sums[r][c], size);
        }
    }
}

INLINE void dot_tile(const struct tile_product *tile, multiply_add *add, int size) {
    if (tile->columns == 1)
        dot_products(tile, add, size, 1);
    else if (tile->columns == 2 || DOT_COLUMNS == 2)
        dot_products(tile, add, size, 2);
    else
        dot_products(tile, add, size, DOT_COLUMNS);
}

static void dot_f32(const struct tile_product *tile) {
    dot_tile(tile, add_f32, 4);
}

static void dot_f64(const struct tile_product *tile) {
    dot_tile(tile, add_f64, 8);
}

#define FLOAT_RATE (VECTOR_BYTES == 16 ? 1.0 : 1.7)

const struct microkernels OF_ISA(microkernels) = {
    .f32 = OUTER_MICROKERNEL(multiply_f32, STYLE_OUTER, JM_F32, 4, FLOAT_RATE, COLUMN_ROWS),
    .f64 = OUTER_MICROKERNEL(multiply_f64, STYLE_OUTER, JM_F64, 8, FLOAT_RATE, 0),
    .s16 = OUTER_MICROKERNEL(multiply_s16, STYLE_OUTER, JM_S16, 4, 1, 0),
    .s64 = OUTER_MICROKERNEL(multiply_s64, STYLE_OUTER, JM_S64, 8, 0.3, 0),
    .f32_dot = {dot_f32, STYLE_DOT, JM_F32, DOT_ROWS, DOT_COLUMNS, VECTOR_BYTES / 4, true,
                .speed = VECTOR_BYTES / 4.0},
    .f64_dot = {dot_f64, STYLE_DOT, JM_F64, DOT_ROWS, DOT_COLUMNS, VECTOR_BYTES / 8, true,
                .speed = VECTOR_BYTES / 8.0},
};
