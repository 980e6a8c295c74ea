#include "client/blas/resident/region.h"

#include <emmintrin.h>
#include <float.h>
#include <limits.h>
#include <stdatomic.h>

#include "client/blas/level3/copy.h"
#include "client/blas/runtime/copy_threads.h"

/* Where the region has elements along these lines. */
static struct range span_of(const struct region *region, struct range lines) {
    int64_t length = line_length(&region->matrix);
    if (region->part == PART_ALL)
        return range_of(0, length);
    bool up_to_diagonal = (region->part == PART_UPPER) != region->matrix.by_rows;
    return up_to_diagonal ? range_within(0, length, range_end(lines)) : range_of(lines.start, length);
}

struct strip region_strip(const struct region *region, struct range lines) {
    struct range span = span_of(region, lines);
    return region->matrix.by_rows ? (struct strip){lines, span} : (struct strip){span, lines};
}

/* The top 16 bits of the greatest magnitude. They order as the magnitudes do, with NaN last. The lowest is
 * set unless all are zero, since a small denormal has none of its own. */
static int greatest_top(const char *reals, int64_t bytes, int real_size) {
    bool narrow = real_size == sizeof(float);
    __m128i mask = narrow ? _mm_set1_epi32(0x7fff0000) : _mm_set1_epi64x(0x7fffLL << 48);
    int64_t whole = bytes - bytes % (int64_t)sizeof mask;
    __m128i any = _mm_setzero_si128();
    memcpy(&any, reals + whole, (size_t)(bytes - whole));
    __m128i greatest = _mm_and_si128(any, mask);
#pragma GCC unroll 4
    for (int64_t done = 0; done < whole; done += sizeof mask) {
        __m128i bits = _mm_loadu_si128((const __m128i *)(reals + done));
        greatest = _mm_max_epi16(greatest, _mm_and_si128(bits, mask));
        any = _mm_or_si128(any, bits);
    }
    __m128i unsigned_any = narrow ? _mm_slli_epi32(any, 1) : _mm_slli_epi64(any, 1);
    int16_t tops[sizeof mask / sizeof(int16_t)];
    _mm_storeu_si128((__m128i *)tops, greatest);
    return MAX(MAX(tops[1], tops[3]), MAX(tops[5], tops[7])) | (unsigned_any[0] || unsigned_any[1]);
}

static int exponent_of(int top, jm_type type) {
    bool narrow = type_part(type) == JM_F32;
    int biased = top >> (narrow ? 7 : 4), bias = (narrow ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
    return top == 0 ? INT_MIN : biased > 2 * bias ? INT_MAX : biased - bias;
}

static inline void gather(char *to, const char *from, const int64_t *order, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + order[i] * size, size);
}

/* Copies these places of a line, and returns their greatest top. */
static int copy_run(const struct region_copy *copy, char *to, const char *from, struct range run) {
    jm_type type = copy->to.type;
    int64_t size = type_size(type), offset = run.start * size;
    if (!copy->order || copy->to.by_rows)
        stream(to + offset, from + offset, (size_t)(run.count * size));
    else if (size == sizeof(float))
        gather(to, from, copy->order, run.count, sizeof(float));
    else if (size == sizeof(double))
        gather(to, from, copy->order, run.count, sizeof(double));
    else
        gather(to, from, copy->order, run.count, sizeof(double complex));
    return greatest_top(from + offset, run.count * size, type_size(type_part(type)));
}

/* `line` counts from the strip's first. */
static int copy_line(const struct region_copy *copy, int64_t line) {
    const struct region *region = &copy->region;
    bool by_rows = region->matrix.by_rows;
    struct range span = by_rows ? copy->strip.columns : copy->strip.rows;
    int64_t in_region = line + (by_rows ? copy->strip.rows : copy->strip.columns).start;
    int64_t size = type_size(copy->to.type), diagonal = in_region - span.start;
    char *to = copy->to.data + line * copy->to.pitch * size;
    struct range run = span_of(region, (struct range){in_region, 1});
    run = (struct range){run.start - span.start, copy->from.data ? run.count : 0};
    if (copy->clears) {
        memset(to, 0, (size_t)(run.start * size));
        memset(to + range_end(run) * size, 0, (size_t)((span.count - range_end(run)) * size));
    }
    bool sets_diagonal = region->diagonal != DIAGONAL_STORED && diagonal < span.count;
    if (sets_diagonal)
        write_number(to + diagonal * size, copy->to.type, 1);
    if (!copy->from.data)
        return 0;
    const char *from =
        copy->from.data + (copy->order && by_rows ? copy->order[line] : line) * copy->from.pitch * size;
    int top = 0, real_size = type_size(type_part(copy->to.type));
    if (sets_diagonal && region->diagonal == DIAGONAL_REAL)
        top = greatest_top(memcpy(to + diagonal * size, from + diagonal * size, (size_t)real_size), real_size,
                           real_size);
    if (sets_diagonal) /* which is at one end of a triangle's line */
        run = (struct range){run.start + (run.start == diagonal), run.count - 1};
    int rest = copy_run(copy, to, from, run);
    return MAX(top, rest);
}

/* In tiles, so that whole cache lines are read. */
static int copy_across(struct matrix to, struct matrix from, struct range share) {
    enum { LINES = 16, PLACES = 64 };
    if (to.by_rows)
        return copy_across(transposed(to), transposed(from), share);
    int size = type_size(to.type), top = 0;
    for (int64_t start = share.start; start < range_end(share); start += LINES) {
        struct range lines = range_within(start, range_end(share), LINES);
        for (int64_t row = 0; row < to.rows; row += PLACES) {
            struct range rows = range_within(row, to.rows, PLACES);
            copy_small(submatrix(to, rows, lines), submatrix(from, rows, lines));
        }
        for (int64_t line = lines.start; line < range_end(lines); line++) {
            int line_top =
                greatest_top(element_at(&to, 0, line), to.rows * size, type_size(type_part(to.type)));
            top = MAX(top, line_top);
        }
    }
    return top;
}

static int copy_along(const struct region_copy *copy, struct range lines) {
    int top = 0;
    for (int64_t line = lines.start; line < range_end(lines); line++) {
        int line_top = copy_line(copy, line);
        top = MAX(top, line_top);
    }
    return top;
}

struct task {
    const struct region_copy *copy;
    atomic_int *top;
};

static void copy_share(const void *argument, int share, int shares) {
    const struct task *task = argument;
    const struct region_copy *copy = task->copy;
    int64_t count = line_count(&copy->to);
    struct range lines = range_of(count * share / shares, count * (share + 1) / shares);
    int top = copy->to.by_rows == copy->from.by_rows ? copy_along(copy, lines)
                                                     : copy_across(copy->to, copy->from, lines);
    _mm_sfence();
    for (int known = *task->top; known < top && !atomic_compare_exchange_weak(task->top, &known, top);)
        continue;
}

int region_copy(const struct region_copy *copy) {
    atomic_int top = 0;
    copy_threads_run(copy_share, &(struct task){copy, &top}, shares_for(&copy->to));
    return exponent_of(top, copy->to.type);
}
