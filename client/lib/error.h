/* Where libjm's functions leave the sentence that jm_error returns. */
#pragma once

#include "kernels/expr/job.h"

struct failure *thread_failure(void);

#define REFUSE(...) FAIL(thread_failure(), JM_ERROR_INVALID, __VA_ARGS__)
#define PAST_LIMIT(...) FAIL(thread_failure(), JM_ERROR_LIMIT, __VA_ARGS__)

/* Copies a caller's struct that starts with struct_size. `first_size` is its size in the first release;
 * fields that this release does not know must be zero. */
jm_status read_growing_struct(void *ours, size_t our_size, const void *theirs, size_t first_size,
                              const char *name);

/* Copies a caller's job, and checks that its arrays and texts can be read. */
jm_status read_job(jm_job *job, const jm_job *given);
jm_status check_type_and_rank(const char *name, jm_type type, uint32_t rank);
