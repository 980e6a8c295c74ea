/* The values that a correct device may hold at one node of a program. */
#pragma once

#include <math.h>

#include "kernels/expr/ir.h"

/* Integers or reals, with -0 below +0. If low > high, it holds no number. */
struct range {
    long double low, high;
    bool has_nan;
};

/* A complex value's two halves. Any other value is `re` alone. */
struct box {
    struct range re, im;
};

struct precision {
    long double ulp; /* of 1 */
    long double smallest_normal, largest;
};

#define EMPTY_RANGE ((struct range){INFINITY, -INFINITY, false})
#define ANY_RANGE ((struct range){-INFINITY, INFINITY, true})
#define ZERO_RANGE ((struct range){-0.0L, 0.0L, false})

static inline bool comes_before(long double x, long double y) {
    return x < y || (x == 0 && y == 0 && signbit(x) && !signbit(y));
}

static inline void range_include(struct range *range, long double value) {
    range->has_nan |= isnan(value);
    if (comes_before(value, range->low))
        range->low = value;
    if (comes_before(range->high, value))
        range->high = value;
}

static inline struct range range_of(long double value) {
    return isnan(value) ? (struct range){INFINITY, -INFINITY, true} : (struct range){value, value, false};
}

static inline bool range_has_numbers(struct range range) {
    return range.low <= range.high;
}

static inline bool range_is_point(struct range range) {
    return !range.has_nan && range.low == range.high && !comes_before(range.low, range.high);
}

static inline bool range_holds(struct range range, long double value) {
    return isnan(value) ? range.has_nan : !comes_before(value, range.low) && !comes_before(range.high, value);
}

static inline long double range_magnitude(struct range range) {
    return -range.low > range.high ? -range.low : range.high;
}

/* range.c */

struct precision precision_of(jm_type type); /* f32 or f64 */
struct range range_union(struct range x, struct range y);
struct range range_widened(struct range range, long double relative, long double absolute);
struct range range_rounded(struct range range, jm_type element);

enum { MAX_SAMPLES = 10 };

/* The points between which every function is monotonic: the ends, and whichever of 0, 1, -1 and `turn` lie
 * inside. NaN is among them if the range has it. Returns their count. */
int range_samples(struct range range, long double turn, long double samples[MAX_SAMPLES]);

struct range range_compare(enum ir_op op, struct range x, struct range y);
struct range integer_operation(enum ir_op op, jm_type type, struct range x, struct range y);

/* real.c */

struct range real_operation(enum ir_op op, jm_type type, const struct range *arguments, int count);

/* evaluate.c */

/* The value of a node with arguments, other than a store. `values` holds those of the earlier nodes. */
struct box evaluate(const struct ir_program *program, const struct ir_node *node, const struct box *values);
