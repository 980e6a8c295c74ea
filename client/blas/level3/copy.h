/* Threaded copies between the program's matrices and staging. Both sides have one shape and orientation. */
#pragma once

#include "client/blas/level3/product.h"

/* Stores round the cache, which saves reading the destination. memcpy does so only for far longer runs.
 * _mm_sfence must follow before another thread reads them. */
void stream(char *to, const char *from, size_t bytes);

/* On the calling thread, and through its cache. The two may lie differently, or be the same. */
void copy_small(struct matrix to, struct matrix from);

/* Into how many shares to divide a pass over the matrix; at most one for each line. */
int shares_for(const struct matrix *matrix);

/* Returns the values' reach: an r such that each but 0 lies from 2^-r to 2^r in magnitude. With a denormal,
 * an infinity or NaN, it is at least the type's greatest exponent. Staged lines fill whole cache lines. */
int copy_in(const struct matrix *staged, const struct matrix *source);

/* c = result + beta*c, on the product's part of c. With beta 0, c is not read. */
void copy_out(const struct product *product, const struct matrix *result);

/* Has the kernel supply the pages of a new result. Left to copy_out, several threads would each clear the
 * same huge page. */
void fault_in(const struct matrix *matrix);
