#include "kernels/reference/sums.h"

#include <float.h>
#include <stdlib.h>

#include "kernels/reference/elements.h"
#include "proto/arithmetic.h"

enum {
    DEPTH = 256, /* elements of each line that are read at a time */
    SMALL = 256, /* every engine takes integers up to this exactly */
    RUN = 8      /* terms between two looks at the running sum */
};

/* A stretch of a row of a, or of a column of b. Complex halves alternate. */
struct line {
    union {
        double reals[2 * DEPTH];
        uint64_t integers[DEPTH];
    };
    long double magnitude; /* of the whole line so far */
    bool is_small_integers;
    bool has_denormal; /* of f32, which an engine may flush */
};

struct tally {
    long double sum, magnitude;
    long double lowest, highest; /* of the running sum */
};

struct sum_space {
    struct line rows[BLOCK], cols[BLOCK];
    double for_real[2 * DEPTH], for_imag[2 * DEPTH];
    struct tally tallies[BLOCK][BLOCK][2];
    uint64_t wrapped[BLOCK][BLOCK];
};

struct sum_space *sum_space_new(void) {
    return malloc(sizeof(struct sum_space));
}

static void read_line(struct line *line, const struct factor *factor, bool is_row, int64_t index,
                      int64_t first, int count) {
    jm_type type = factor->matrix.type;
    if (first == 0) {
        line->magnitude = 0;
        line->has_denormal = false;
        line->is_small_integers = true;
    }
    int reals = 0;
    for (int i = 0; i < count; i++) {
        int64_t row = is_row ? index : first + i, col = is_row ? first + i : index;
        jm_number number = element_read(type, matrix_element(&factor->matrix, factor->tensor, row, col));
        if (type_is_integer(type))
            line->integers[i] = number.as.unsigned_integer;
        else
            line->reals[reals++] = number.as.real;
        if (type_is_complex(type))
            line->reals[reals++] = factor->is_conjugated ? -number.imag : number.imag;
    }
    for (int i = 0; i < reals; i++) {
        line->magnitude += fabs(line->reals[i]);
        line->has_denormal |= line->reals[i] != 0 && fabs(line->reals[i]) < FLT_MIN;
        line->is_small_integers &= fabs(line->reals[i]) <= SMALL && line->reals[i] == (int)line->reals[i];
    }
}

static void add_terms(struct tally *tally, const double *x, const double *y, int count) {
    struct tally local = *tally;
    for (int i = 0; i < count;) {
        for (int end = MIN(i + RUN, count); i < end; i++) {
            long double term = (long double)x[i] * y[i];
            local.sum += term;
            local.magnitude += fabsl(term);
        }
        local.lowest = MIN(local.sum, local.lowest);
        local.highest = MAX(local.sum, local.highest);
    }
    *tally = local;
}

static void add_column(struct sum_space *space, jm_type type, int row_count, int col, int count) {
    const struct line *y = &space->cols[col];
    for (int i = 0; type_is_complex(type) && i < 2 * count; i += 2) {
        space->for_real[i] = space->for_imag[i + 1] = y->reals[i];
        space->for_imag[i] = y->reals[i + 1];
        space->for_real[i + 1] = -y->reals[i + 1];
    }
    for (int row = 0; row < row_count; row++) {
        const struct line *x = &space->rows[row];
        struct tally *tallies = space->tallies[row][col];
        if (type_is_complex(type)) {
            add_terms(&tallies[0], x->reals, space->for_real, 2 * count);
            add_terms(&tallies[1], x->reals, space->for_imag, 2 * count);
        } else if (type_is_real(type)) {
            add_terms(&tallies[0], x->reals, y->reals, count);
        } else {
            uint64_t sum = 0;
            for (int i = 0; i < count; i++)
                sum += x->integers[i] * y->integers[i];
            space->wrapped[row][col] += sum;
        }
    }
}

/* The error allowed is per_magnitude * the sum of |terms| + per_swing * the span of the running sum. */
struct allowance {
    long double per_magnitude, per_swing, underflow, largest;
    long double exact_up_to; /* the sum of |terms| within which small integers add up exactly */
    bool may_flush, may_lose_infinity;
};

static struct allowance allowance_for(const struct product *product) {
    jm_type type = product->a.matrix.type, part = type_part(type);
    struct precision format = precision_of(part == JM_F64 ? JM_F64 : JM_F32);
    jm_precision precision = part == JM_F32 ? product->precision : JM_PRECISION_FULL;
    long double terms = (long double)product->k * (type_is_complex(type) ? 2 : 1);
    bool may_truncate = type_size(part) < 4 || precision != JM_PRECISION_FULL;
    long double unit = may_truncate ? format.ulp : format.ulp / 2;
    struct allowance allowance = {.per_magnitude = unit * (sqrtl(terms) + fminl(terms, RUN)),
                                  .per_swing = unit * terms,
                                  .largest = format.largest,
                                  .exact_up_to = type_size(part) == 1 ? 0x1p12L : 0x1p22L,
                                  .may_flush = part == JM_BF16 || precision != JM_PRECISION_FULL,
                                  .may_lose_infinity = precision == JM_PRECISION_SPLIT};
    allowance.underflow = 2 * terms * format.smallest_normal * (allowance.may_flush ? 1 : format.ulp);
    if (precision != JM_PRECISION_FULL)
        allowance.per_magnitude += precision == JM_PRECISION_TF32 ? 0x1p-9L : 0x1p-19L;
    if (type_size(part) == 1) { /* Hopper keeps 13 bits below the largest value of a run of 128 */
        allowance.per_magnitude += 0x1p-13L * fminl(terms, RUN);
        allowance.per_swing += 0x1p-13L * fminl(terms, 128);
    }
    return allowance;
}

/* `both` is the tally of the two halves together. */
static struct range allowed_sum(const struct allowance *allowance, long double sum, const struct tally *both,
                                const struct line *x, const struct line *y) {
    bool flushes = allowance->may_flush && (x->has_denormal || y->has_denormal);
    struct range range = range_of(sum);
    if (!isfinite(sum)) {
        range.has_nan |= flushes || allowance->may_lose_infinity;
        return range;
    }
    if (!(both->magnitude <= allowance->largest))
        return ANY_RANGE;
    if (x->is_small_integers && y->is_small_integers && both->magnitude <= allowance->exact_up_to)
        return sum == 0 ? ZERO_RANGE : range;
    long double error = allowance->per_magnitude * both->magnitude +
                        allowance->per_swing * (both->highest - both->lowest) + allowance->underflow +
                        (flushes ? FLT_MIN * (x->magnitude + y->magnitude) : 0);
    return both->magnitude == 0 ? ZERO_RANGE : range_widened(range, 0, error);
}

static struct box float_sum(const struct sum_space *space, const struct allowance *allowance, jm_type type,
                            int row, int col) {
    const struct tally *re = &space->tallies[row][col][0], *im = re + 1;
    const struct line *x = &space->rows[row], *y = &space->cols[col];
    struct tally both = {0, re->magnitude + im->magnitude, re->lowest + im->lowest,
                         re->highest + im->highest};
    if (!type_is_complex(type))
        return (struct box){.re = allowed_sum(allowance, re->sum, &both, x, y)};
    if (isinf(re->sum) || isinf(im->sum)) /* which half turns NaN depends on the formula */
        return (struct box){ANY_RANGE, ANY_RANGE};
    return (struct box){allowed_sum(allowance, re->sum, &both, x, y),
                        allowed_sum(allowance, im->sum, &both, x, y)};
}

void sum_block(struct sum_space *space, const struct product *product, const struct lines *rows,
               const struct lines *cols, struct box sums[BLOCK][BLOCK]) {
    jm_type type = type_of_sum(product->a.matrix.type, product->b.matrix.type);
    type = type == JM_S32 ? JM_S64 : type; /* a program may read either width */
    for (int i = 0; i < rows->count; i++)
        for (int j = 0; j < cols->count; j++) {
            space->tallies[i][j][0] = space->tallies[i][j][1] = (struct tally){0};
            space->wrapped[i][j] = 0;
        }
    int64_t first = 0;
    do {
        int count = (int)MIN(product->k - first, DEPTH);
        for (int i = 0; i < rows->count; i++)
            read_line(&space->rows[i], &product->a, true, rows->indices[i], first, count);
        for (int j = 0; j < cols->count; j++) {
            read_line(&space->cols[j], &product->b, false, cols->indices[j], first, count);
            add_column(space, type, rows->count, j, count);
        }
        first += count;
    } while (first < product->k);
    struct allowance allowance = allowance_for(product);
    for (int i = 0; i < rows->count; i++)
        for (int j = 0; j < cols->count; j++)
            sums[i][j] = type_is_integer(type)
                             ? (struct box){.re = range_of(element_value(type, &space->wrapped[i][j]))}
                             : float_sum(space, &allowance, type, i, j);
}
