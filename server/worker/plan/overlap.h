/* Whether strided views share a byte. The search is exact, but gives up when its budget of steps is spent. */
#pragma once

#include <stdbool.h>

#include "proto/jm_types.h"

enum { OVERLAP_BUDGET = 4096 }; /* for one job */

/* A view that fits in a buffer. Packed rows count as a dimension of their own. */
struct footprint {
    int64_t start; /* element 0's byte */
    int element_size;
    int rank;
    int64_t sizes[JM_MAX_RANK + 1];
    int64_t strides[JM_MAX_RANK + 1]; /* elements */
};

enum overlap { DISJOINT, OVERLAPPING, UNDECIDED };

enum overlap overlap_between(const struct footprint *one, const struct footprint *other, int *budget);

/* Whether two of the view's elements are at one place. */
enum overlap overlap_within(const struct footprint *view, int *budget);
