/* The part of one of the program's matrices that a routine may touch, and threaded copies of it. */
#pragma once

#include "client/blas/level3/matrix.h"

enum diagonal { DIAGONAL_STORED, DIAGONAL_UNIT, DIAGONAL_REAL };

struct region {
    struct matrix matrix;
    enum part part;
    enum diagonal diagonal;
};

static inline struct region identity_like(struct matrix matrix) {
    matrix.data = NULL;
    return (struct region){matrix, PART_ALL, DIAGONAL_UNIT};
}

static inline struct region unit_lower(struct matrix matrix) {
    return (struct region){matrix, PART_LOWER, DIAGONAL_UNIT};
}

static inline struct region region_transformed(struct region region, char trans) {
    return (struct region){transformed(region.matrix, trans),
                           trans == 'N' ? region.part : part_transposed(region.part), region.diagonal};
}

/* Some of the region's lines, over as much of their length as any of them has in the region. */
struct strip {
    struct range rows, columns;
};

struct strip region_strip(const struct region *region, struct range lines);

/* Copies what a strip has of a region. `to` and `from` hold only that strip, and lie as the region does; but
 * with PART_ALL and no `order`, either may lie the other way. */
struct region_copy {
    struct matrix to, from;
    struct region region;
    struct strip strip;
    bool clears; /* the rest of the strip becomes 0, instead of staying as it is */
    /* If set, row i comes from row order[i]. Only for a strip with all the rows, and PART_ALL. */
    const int64_t *order;
};

/* Returns the exponent of the greatest part of any number copied, as ilogb gives it; but that is INT_MAX for
 * NaN too, and INT_MIN if all are 0. */
int region_copy(const struct region_copy *copy);
