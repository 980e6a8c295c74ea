/* A finished job, as the reference is given it. */
#ifndef JM_KERNELS_REFERENCE_JOB_H
#define JM_KERNELS_REFERENCE_JOB_H

#include "proto/types.h"

/* As a jm_operand, with the address of element 0 in place of a buffer and an offset. */
struct check_tensor {
    const char *name;
    const void *before; /* its values before the job; may be NULL if the job does not read it */
    const void *after;  /* its values afterwards; may be NULL if the job does not write it */
    jm_type type;
    jm_packing packing;
    uint32_t rank;
    int64_t sizes[JM_MAX_RANK];
    int64_t strides[JM_MAX_RANK];
};

struct check_scalar {
    const char *name;
    jm_number value;
};

/* As a jm_job, which the daemon has accepted. */
struct check_job {
    bool is_product; /* of the tensors named a and b */
    bool conjugate_a, conjugate_b;
    jm_precision precision;
    const char *program; /* NULL: d = alpha*acc + beta*c, with its defaults and BLAS's rules */
    const struct check_tensor *tensors;
    int tensor_count;
    const struct check_scalar *scalars;
    int scalar_count;
    /* Roughly how many multiply-adds to spend; 0 means CHECK_DEFAULT_EFFORT. A job that needs more is
     * sampled: the four corners of every batch, and then elements spread over all of it. */
    uint64_t effort;
};

/* Dimensions are counted from the last: 0 is the columns. Those that a tensor lacks have size 1. */
static inline int64_t check_size(const struct check_tensor *tensor, uint32_t dimension) {
    return dimension < tensor->rank ? tensor->sizes[tensor->rank - 1 - dimension] : 1;
}

#endif
