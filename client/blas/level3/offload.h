/* Runs a product on the daemon through bounded staging.
 *
 * The product is cut into blocks. A block's a is uploaded once and stays on the device; then its b and c
 * pass through the lanes in panels of columns. The daemon never sees the program's c: a panel reaches it,
 * together with beta, only once its job has succeeded. So any other panel can still be done from scratch. */
#ifndef JM_BLAS_LEVEL3_OFFLOAD_H
#define JM_BLAS_LEVEL3_OFFLOAD_H

#include "client/blas/interpose/call.h"

/* The caller has acquired the link; if that fails, the program's own BLAS finishes the work.
 * Returns the floating-point exceptions that the product gives rise to. */
unsigned offload(struct origin origin, const struct product *product);

#endif
