#include "client/blas/level3/exceptions.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/blas/level3/copy.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/environment.h"

enum { TINY_RESULT = _MM_EXCEPT_MASK + 1, SAMPLED_TERMS = 64, SURVEYED_AT_ONCE = 1024, SHORTEST_RUN = 64 };

/* Reals are looked at as the bits of their magnitudes, which order as they do, and raise nothing. */
struct format {
    uint64_t least_normal, infinity, quiet_nan;
};

static struct format format_of(bool narrow) {
    int fraction = (narrow ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
    uint64_t least = UINT64_C(1) << fraction,
             infinity = least * (2 * (narrow ? FLT_MAX_EXP : DBL_MAX_EXP) - 1);
    return (struct format){least, infinity, infinity + least / 2};
}

static bool is_narrow(const struct matrix *matrix) {
    return type_part(matrix->type) == JM_F32;
}

static uint64_t magnitude(const char *reals, int64_t index, bool narrow) {
    return narrow ? ((const uint32_t *)reals)[index] & INT32_MAX
                  : ((const uint64_t *)reals)[index] & INT64_MAX;
}

static const char *line_start(const struct matrix *matrix, int64_t line) {
    return matrix->data + line * matrix->pitch * type_size(matrix->type);
}

/* The factors */

/* Of the magnitudes in a row that are `floor` or more; zero if there are none. */
struct survey {
    uint64_t greatest, minus_least;
};

struct surveying {
    struct matrix matrix;
    uint64_t floor;
    struct survey *rows;
};

static void survey_share(const void *argument, int share, int shares) {
    const struct surveying *surveying = argument;
    int64_t first = surveying->matrix.rows * share / shares,
            end = surveying->matrix.rows * (share + 1) / shares;
    struct matrix part = submatrix(surveying->matrix, (struct range){first, end - first},
                                   (struct range){0, surveying->matrix.columns});
    bool narrow = is_narrow(&part);
    int pairs = type_is_complex(part.type);
    struct format format = format_of(narrow);
    uint64_t floor = surveying->floor;
    for (int64_t line = 0; line < line_count(&part); line++) {
        const char *reals = line_start(&part, line);
        for (int64_t i = 0; i < line_length(&part) << pairs; i++) {
            uint64_t bits = magnitude(reals, i, narrow);
            if (bits < floor)
                continue;
            struct survey *row = &surveying->rows[first + (part.by_rows ? line : i >> pairs)];
            row->greatest = MAX(row->greatest, bits);
            row->minus_least = MAX(row->minus_least, -bits);
            if (bits > format.infinity && bits < format.quiet_nan) /* signalling */
                exceptions_flag(INVALID);
        }
    }
}

/* A share reads some part of every column, and a short part is slow to read. */
static void survey_rows(struct matrix matrix, uint64_t floor, struct survey *rows) {
    int shares = (int)MIN(shares_for(&matrix), matrix.by_rows ? matrix.rows : 1 + matrix.rows / SHORTEST_RUN);
    copy_threads_run(survey_share, &(struct surveying){matrix, floor, rows}, shares);
}

/* Whether no term, sum or result can leave the normal range. */
static bool is_tame(const struct audit *audit) {
    const struct product *block = audit->block;
    if (!block->a.columns)
        return true;
    int64_t reach = 2 * (int64_t)audit->reach + 64 - __builtin_clzll((uint64_t)block->a.columns) + 2;
    for (int i = 0; i < 2; i++) {
        double part = i ? cimag(block->alpha) : creal(block->alpha);
        reach += !isfinite(part) ? DBL_MAX_EXP : part == 0 ? 0 : abs(ilogb(part)) + 1;
    }
    return reach < -(is_narrow(&block->a) ? FLT_MIN_EXP : DBL_MIN_EXP);
}

/* The results */

struct judging {
    const struct matrix *values;
    const struct survey *lines, *places; /* the factors' for each line of values and each place in a line */
    uint64_t alpha;                      /* its magnitude, if that is not finite */
    atomic_uint *findings;
};

/* A result is infinite or NaN either by an exception, or because a value that went into it was. */
static void judge_share(const void *argument, int share, int shares) {
    const struct judging *judging = argument;
    const struct matrix *values = judging->values;
    bool narrow = is_narrow(values);
    int pairs = type_is_complex(values->type);
    struct format format = format_of(narrow);
    unsigned findings = 0;
    int64_t lines = line_count(values);
    for (int64_t line = lines * share / shares; line < lines * (share + 1) / shares; line++) {
        const char *reals = line_start(values, line);
        for (int64_t i = 0; i < line_length(values) << pairs; i++) {
            uint64_t bits = magnitude(reals, i, narrow);
            findings |= bits < format.least_normal ? TINY_RESULT : 0;
            if (bits < format.infinity)
                continue;
            uint64_t input = judging->alpha;
            if (judging->lines)
                input = MAX(input, MAX(judging->lines[line].greatest, judging->places[i >> pairs].greatest));
            findings |= input < format.infinity ? OVERFLOW | INEXACT : 0;
            findings |= input <= format.infinity && bits > format.infinity ? INVALID : 0;
        }
    }
    *judging->findings |= findings;
}

static unsigned judge(const struct audit *audit, struct range rows, struct range columns,
                      const struct matrix *values) {
    atomic_uint findings = 0;
    struct judging judging = {.values = values, .findings = &findings};
    struct format format = format_of(is_narrow(values));
    double real = creal(audit->block->alpha), imag = cimag(audit->block->alpha);
    judging.alpha = isnan(real) || isnan(imag)   ? format.quiet_nan
                    : isinf(real) || isinf(imag) ? format.infinity
                                                 : 0;
    if (audit->lines) {
        const struct survey *of_a = audit->lines + rows.start,
                            *of_b = audit->lines + audit->block->c.rows + columns.start;
        judging.lines = values->by_rows ? of_a : of_b;
        judging.places = values->by_rows ? of_b : of_a;
    }
    copy_threads_run(judge_share, &judging, shares_for(values));
    return findings;
}

bool audit_slice(struct audit *audit, struct range rows, struct range columns, const struct matrix *values) {
    audit->has_results = true;
    if (is_tame(audit))
        return true;
    unsigned findings = judge(audit, rows, columns, values);
    if (findings & (OVERFLOW | INVALID) && !audit->lines) {
        const struct product *block = audit->block;
        audit->lines = calloc((size_t)(block->c.rows + block->c.columns), sizeof *audit->lines);
        if (!audit->lines)
            return false;
        uint64_t infinity = format_of(is_narrow(values)).infinity;
        survey_rows(block->a, infinity, audit->lines);
        survey_rows(transposed(block->b), infinity, audit->lines + block->c.rows);
        findings = judge(audit, rows, columns, values);
    }
    audit->has_tiny_results |= findings & TINY_RESULT;
    exceptions_flag(findings & _MM_EXCEPT_MASK);
    return true;
}

/* Terms */

/* A product of two floats is exact as a double, so this rounds it as float arithmetic would. */
static double rounded(double value, bool narrow) {
    volatile double result = narrow ? (float)value : value;
    return result;
}

static double real_at(const void *address, bool narrow) {
    float single;
    double value;
    memcpy(narrow ? (void *)&single : &value, address, narrow ? sizeof single : sizeof value);
    return narrow ? single : value;
}

/* The least of a column of a times the least of the same row of b is a term of some result. */
static void multiply_least_terms(const struct product *block) {
    bool narrow = is_narrow(&block->a);
    double alpha = fmax(fabs(creal(block->alpha)), fabs(cimag(block->alpha)));
    struct range rows = {0, block->c.rows}, columns = {0, block->c.columns};
    for (int64_t start = 0; start < block->a.columns; start += SURVEYED_AT_ONCE) {
        struct range depth = {start, MIN(SURVEYED_AT_ONCE, block->a.columns - start)};
        struct survey of_a[SURVEYED_AT_ONCE] = {0}, of_b[SURVEYED_AT_ONCE] = {0};
        survey_rows(transposed(submatrix(block->a, rows, depth)), 1, of_a);
        survey_rows(submatrix(block->b, depth, columns), 1, of_b);
        for (int64_t i = 0; i < depth.count; i++) {
            uint64_t x = -of_a[i].minus_least, y = -of_b[i].minus_least;
            rounded(alpha * rounded(real_at(&x, narrow) * real_at(&y, narrow), narrow), narrow);
        }
    }
}

static void sum_first_terms(const struct product *block) {
    bool narrow = is_narrow(&block->a);
    double sum = 0;
    for (int64_t i = 0; i < MIN(SAMPLED_TERMS, block->a.columns); i++) {
        double x = real_at(block->a.data + byte_offset(&block->a, 0, i), narrow);
        double y = real_at(block->b.data + byte_offset(&block->b, i, 0), narrow);
        sum = rounded(sum + rounded(x * y, narrow), narrow);
    }
    rounded(sum * creal(block->alpha), narrow);
}

/* A term that underflows counts only beside a tiny result: a fused multiply-add hides it in a greater sum. */
void audit_end(struct audit *audit) {
    unsigned exceptions = exceptions_take();
    if (audit->has_tiny_results)
        multiply_least_terms(audit->block);
    if (exceptions_take() & UNDERFLOW)
        exceptions |= UNDERFLOW | INEXACT;
    if (audit->has_results)
        sum_first_terms(audit->block);
    exceptions_flag(exceptions | (exceptions_take() & INEXACT));
    free(audit->lines);
}
