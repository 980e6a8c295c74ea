/* Jobs that the worker runs for itself as it starts, one at a time, before it has any client. */
#ifndef JM_SERVER_WORKER_STARTUP_OWN_JOB_H
#define JM_SERVER_WORKER_STARTUP_OWN_JOB_H

#include "server/worker/plan/description.h"

/* It points into itself, so it cannot be copied. */
struct own_job {
    Jm__Job job;
    Jm__Operand operands[3], *pointers[3];
    int64_t sizes[3][2], strides[3][2];
    struct binding binding;
    uint64_t run_ns; /* of the latest run, without its planning */
};

/* Adds a dense matrix. */
void own_job_add(struct own_job *job, char *name, struct memory *memory, uint64_t offset, jm_type type,
                 int64_t rows, int64_t columns, bool by_columns);

/* Makes it a job that copies the first `bytes`, a multiple of 4. */
void own_job_copy(struct own_job *job, struct memory *to, struct memory *from, uint64_t bytes);

/* With no kernel, the table chooses. JM_PENDING if the given one does not take such a job. */
jm_status own_job_run(struct own_job *job, const struct kernel *kernel, struct failure *failure);

#endif
