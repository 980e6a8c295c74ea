/* All about a plan that decides the order of its sums, and so its bits. */
#pragma once

#include "server/worker/plan/plan.h"

struct summing {
    const struct kernel *kernel; /* the product's */
    uint64_t order;              /* along K; 0 if nothing is promised */
    uint64_t reductions;         /* a hash of how its passes divide the float sums along rows */
};

/* Of a job's step that has been prepared, and has a product. */
struct summing summing_of(const struct step *step);

/* Then two jobs that differ only in their number of rows give a row the same bits. */
static inline bool sum_alike(struct summing one, struct summing other) {
    return one.kernel == other.kernel && one.order == other.order && one.reductions == other.reductions;
}
