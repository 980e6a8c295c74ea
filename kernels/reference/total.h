/* Sums, means and log-sum-exps of ranges, each with the error that a device is allowed. */
#pragma once

#include "kernels/reference/range.h"

/* With what rounding has taken from it, so that 10^8 terms of f64 lose nothing that matters. */
struct running_sum {
    long double sum, lost;
};

/* The lowest or the highest ends of the terms. */
struct total_end {
    struct running_sum finite; /* for a log-sum-exp, of exp(term - greatest) */
    long double infinite;      /* the sum of the infinite terms */
    long double greatest;
};

struct total {
    enum ir_reduction reduction;
    jm_type type; /* not complex */
    int64_t count;
    struct range integers;
    struct total_end low, high;
    long double magnitude; /* of the finite terms */
    bool may_be_nan, is_nan, is_whole_numbers;
};

struct total total_start(enum ir_reduction reduction, jm_type type);
void total_add(struct total *total, struct range term);
struct range total_result(const struct total *total);
