/* Where libjm's functions leave the sentence that jm_error returns. */
#ifndef JM_CLIENT_ERROR_H
#define JM_CLIENT_ERROR_H

#include "proto/failure.h"
#include "proto/jm_job.h"

struct failure *thread_failure(void);

#define REFUSE(...) FAIL(thread_failure(), JM_ERROR_INVALID, __VA_ARGS__)

enum { FIRST_JOB_BYTES = offsetof(jm_job, kernel) + sizeof(char *) };

/* Copies a caller's struct that starts with struct_size. `first_size` is its size in the first release;
 * fields that this release does not know must be zero. */
jm_status read_growing_struct(void *ours, size_t our_size, const void *theirs, size_t first_size,
                              const char *name);

#endif
