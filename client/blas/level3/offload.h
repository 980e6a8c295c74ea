/* Runs a product on the daemon through bounded staging.
 *
 * The product is divided into blocks. A block's a is uploaded once and stays on the device; then its b and c
 * pass through the lanes in slices of columns. The daemon never sees the program's c: a slice reaches it,
 * together with beta, only once its job has succeeded. So any other slice can still be done from scratch. */
#pragma once

#include "client/blas/level3/product.h"

/* The caller has acquired the link; if that fails, the fallback finishes the work.
 * Returns the floating-point exceptions that the product gives rise to. */
unsigned offload(const struct product *product, struct library fallback);
