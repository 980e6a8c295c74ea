/* The fold that sums. f32 is added in f64, and f64 keeps its rounding errors and adds them back at the end,
 * so a long row is about as accurate as a short one. */
#include <math.h>

#include "kernels/cpu/vector/vector.h"
#include "proto/arithmetic.h"

enum { WIDE_LANES = VECTOR_BYTES / 8, LANE_VECTORS = SUM_LANES / WIDE_LANES };

#if VECTOR_BYTES == 64
#define WIDEN(from) _mm512_cvtps_pd(_mm256_loadu_ps(from))
#elif VECTOR_BYTES == 32
#define WIDEN(from) _mm256_cvtps_pd(_mm_loadu_ps(from))
#else
#define WIDEN(from) _mm_cvtps_pd((vector_f32)_mm_loadu_si64(from))
#endif

/* A vector of lanes. */
struct sum {
    vector total, error;
};

INLINE int size_of(jm_type type) {
    return type == JM_F32 ? 4 : 8;
}

/* Reads `count` elements, and adds zeros to the other lanes. */
INLINE struct sum add(struct sum sum, const char *in, int count, jm_type type) {
    vector part = count < WIDE_LANES ? load_part(in, count * size_of(type)) : (vector){0};
    in = count < WIDE_LANES ? (const char *)&part : in;
    if (type == JM_U64)
        return (struct sum){(vector)((vector_u64)sum.total + (vector_u64)load(in)), sum.error};
    vector_f64 x = type == JM_F32 ? (vector_f64)WIDEN((const void *)in) : (vector_f64)load(in);
    vector_f64 before = (vector_f64)sum.total, after = before + x, added = after - before;
    vector_f64 lost = (before - (after - added)) + (x - added);
    return (struct sum){(vector)after, type == JM_F64 ? (vector)((vector_f64)sum.error + lost) : sum.error};
}

/* One element to each of `count` lanes that lie side by side. */
INLINE void add_to_each(char *totals, char *errors, const char *in, int count, jm_type type) {
    int i = 0;
    for (; i + WIDE_LANES <= count; i += WIDE_LANES) {
        struct sum sum = {load(totals + 8 * i), type == JM_F64 ? load(errors + 8 * i) : (vector){0}};
        sum = add(sum, in + i * size_of(type), WIDE_LANES, type);
        store(totals + 8 * i, sum.total);
        if (type == JM_F64)
            store(errors + 8 * i, sum.error);
    }
    if (i == count)
        return;
    int bytes = 8 * (count - i);
    struct sum sum = {load_part(totals + 8 * i, bytes),
                      type == JM_F64 ? load_part(errors + 8 * i, bytes) : (vector){0}};
    sum = add(sum, in + i * size_of(type), count - i, type);
    store_part(totals + 8 * i, sum.total, bytes);
    if (type == JM_F64)
        store_part(errors + 8 * i, sum.error, bytes);
}

/* To a row's lanes, from the first on, which stay in registers meanwhile. */
INLINE void add_round_and_round(char *totals, char *errors, const char *in, int count, jm_type type) {
    struct sum sums[LANE_VECTORS];
    UNROLLED for (int v = 0; v < LANE_VECTORS; v++) {
        sums[v].total = load(totals + v * VECTOR_BYTES);
        sums[v].error = type == JM_F64 ? load(errors + v * VECTOR_BYTES) : (vector){0};
    }
    for (; count >= SUM_LANES; count -= SUM_LANES, in += SUM_LANES * size_of(type)) {
        UNROLLED for (int v = 0; v < LANE_VECTORS; v++) {
            sums[v] = add(sums[v], in + v * WIDE_LANES * size_of(type), WIDE_LANES, type);
        }
    }
    UNROLLED for (int v = 0; v < LANE_VECTORS; v++) {
        if (count > v * WIDE_LANES)
            sums[v] = add(sums[v], in + v * WIDE_LANES * size_of(type), count - v * WIDE_LANES, type);
        store(totals + v * VECTOR_BYTES, sums[v].total);
        if (type == JM_F64)
            store(errors + v * VECTOR_BYTES, sums[v].error);
    }
}

/* Lanes lie as spans do: row by row, or else lane by lane. */
INLINE ptrdiff_t lane_offset(const struct fold *fold, const struct fold_span *span, int row, int lane) {
    row += span->row;
    return 8 *
           (fold->is_across ? (ptrdiff_t)lane * span->held_rows + row : (ptrdiff_t)row * SUM_LANES + lane);
}

INLINE void feed_type(const struct fold *fold, const struct fold_span *span, jm_type type) {
    char *totals = span->state + fold->lanes, *errors = span->state + fold->errors;
    const char *in = span->values;
    const int columns = (int)span->columns, lane = (int)(span->column & (SUM_LANES - 1));
    if (fold->is_across) {
        for (int c = 0; c < columns; c++, in += span->rows * size_of(type)) {
            ptrdiff_t at = lane_offset(fold, span, 0, (lane + c) % SUM_LANES);
            add_to_each(totals + at, errors + at, in, span->rows, type);
        }
        return;
    }
    const int head = MIN(columns, -lane & (SUM_LANES - 1));
    for (int r = 0; r < span->rows; r++, in += columns * size_of(type)) {
        ptrdiff_t at = lane_offset(fold, span, r, 0);
        add_to_each(totals + at + 8 * lane, errors + at + 8 * lane, in, head, type);
        add_round_and_round(totals + at, errors + at, in + head * size_of(type), columns - head, type);
    }
}

static void feed(const struct fold *fold, const struct fold_span *span) {
    if (fold->type == JM_F32)
        feed_type(fold, span, JM_F32);
    else if (fold->type == JM_F64)
        feed_type(fold, span, JM_F64);
    else
        feed_type(fold, span, JM_U64);
}

/* Across, a short row pays for no more lanes than it fills. */
static int lanes_used(const struct fold *fold, const struct fold_span *span) {
    return fold->is_across ? (int)MIN(span->columns, SUM_LANES) : SUM_LANES;
}

static void clear(const struct fold *fold, const struct fold_span *span, char *lanes) {
    int runs = fold->is_across ? lanes_used(fold, span) : 1;
    for (int run = 0; run < runs; run++)
        memset(lanes + lane_offset(fold, span, 0, run), 0,
               (size_t)span->rows * 8 * (fold->is_across ? 1 : SUM_LANES));
}

static void begin(const struct fold *fold, const struct fold_span *span) {
    clear(fold, span, span->state + fold->lanes);
    if (fold->type == JM_F64)
        clear(fold, span, span->state + fold->errors);
}

/* Leaves each row's total in its lane 0. */
// NOLINTBEGIN(bugprone-macro-parentheses): a type
#define DEFINE_ADD_LANES(type)                                                                         \
    static void add_lanes_##type(const struct fold *fold, const struct fold_span *span, char *lanes) { \
        type *first = (type *)(lanes + lane_offset(fold, span, 0, 0));                                 \
        const ptrdiff_t rows = span->rows, pitch = span->held_rows, used = lanes_used(fold, span);     \
        for (int half = SUM_LANES / 2; half > 0 && fold->is_across; half /= 2) {                       \
            for (int lane = 0; lane < half && lane + half < used; lane++) {                            \
                VECTORISED for (ptrdiff_t r = 0; r < rows; r++) {                                      \
                    first[lane * pitch + r] += first[(lane + half) * pitch + r];                       \
                }                                                                                      \
            }                                                                                          \
        }                                                                                              \
        for (type *x = first; x < first + rows * SUM_LANES && !fold->is_across; x += SUM_LANES) {      \
            type quarters[4];                                                                          \
            VECTORISED for (int i = 0; i < 4; i++) {                                                   \
                quarters[i] = (x[i] + x[i + 8]) + (x[i + 4] + x[i + 12]);                              \
            }                                                                                          \
            x[0] = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);                          \
        }                                                                                              \
    }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_ADD_LANES(f64)
DEFINE_ADD_LANES(u64)

INLINE void write_totals(const struct fold *fold, const struct fold_span *span, int stride) {
    const char *first = span->state + lane_offset(fold, span, 0, 0);
    const f64 *totals = (const f64 *)(first + fold->lanes), *errors = (const f64 *)(first + fold->errors);
    char *out = span->state + fold->values + span->row * size_of(fold->type);
    const int rows = span->rows;
    if (fold->type == JM_F32) {
        for (int r = 0; r < rows; r++)
            ((f32 *)out)[r] = (f32)totals[r * stride];
    } else if (fold->type == JM_F64) { /* an infinity makes its error NaN */
        for (int r = 0; r < rows; r++)
            ((f64 *)out)[r] = totals[r * stride] + (isfinite(errors[r * stride]) ? errors[r * stride] : 0);
    } else {
        for (int r = 0; r < rows; r++)
            ((u64 *)out)[r] = ((const u64 *)totals)[r * stride];
    }
}

static void end(const struct fold *fold, const struct fold_span *span) {
    (type_is_real(fold->type) ? add_lanes_f64 : add_lanes_u64)(fold, span, span->state + fold->lanes);
    if (fold->type == JM_F64)
        add_lanes_f64(fold, span, span->state + fold->errors);
    if (fold->is_across)
        write_totals(fold, span, 1);
    else
        write_totals(fold, span, SUM_LANES);
}

const struct fold_routines OF_ISA(sums) = {begin, feed, end};
