/* Devices report no floating-point exceptions, so these are worked out from a block's factors and results. */
#pragma once

#include "client/blas/level3/product.h"

struct audit {
    const struct product *block;
    int reach;            /* the greatest that copy_in has given for the factors */
    struct survey *lines; /* a's rows, then b's columns, once a result has been infinite or NaN */
    bool has_results, has_tiny_results;
};

/* `values` is alpha*a*b for those rows and columns of the block. Sets the thread's flags for overflow and
 * invalid operations. Returns false if there is no memory to tell. */
bool audit_slice(struct audit *audit, struct range rows, struct range columns, const struct matrix *values);

/* Sets those for underflow and rounding, and frees the audit's memory. */
void audit_end(struct audit *audit);
