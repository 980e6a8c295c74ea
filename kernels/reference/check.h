/* Checks a finished job against a higher-precision evaluation that shares no code with the kernels.
 * docs/numerics.md gives the error bounds. Any thread may call it. */
#ifndef JM_KERNELS_REFERENCE_CHECK_H
#define JM_KERNELS_REFERENCE_CHECK_H

#include "proto/failure.h"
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

#define CHECK_DEFAULT_EFFORT (UINT64_C(1) << 28) /* about a second */
#define CHECK_EVERYTHING UINT64_MAX

struct check_result {
    uint64_t positions; /* batches x rows x columns */
    uint64_t checked;   /* how many of them were compared */
    uint64_t wrong;
    uint64_t undecided; /* checked ones that rounding lets take any value, as next to a pole */
    double worst;       /* the largest error, as a share of its bound */
};

/* JM_OK only if nothing was wrong. Otherwise `failure` names the first wrong element, with its value and the
 * expected one (JM_ERROR_SYSTEM), or says why the job could not be checked. `result` may be NULL. */
jm_status check_job(const struct check_job *job, struct check_result *result, struct failure *failure);

/* Which tensors the job reads and writes (bit i: tensor i), and so which need `before` and `after`. */
jm_status check_uses(const struct check_job *job, uint32_t *read, uint32_t *written, struct failure *failure);

#endif
