/* From a caller's job to its message. */
#pragma once

#include "client/lib/handles.h"

/* The worker validates a job. These checks only make it safe to read, and small enough to send. `graph` is
 * the one whose stand-ins it may use, or NULL. */
jm_status check_job(jm_queue *queue, const jm_graph *graph, const jm_job *job);
jm_status check_scalars(const jm_scalar *scalars, size_t count);

struct job_message {
    Jm__Job job;
    Jm__Operand operands[JOB_OPERANDS], *operand_list[JOB_OPERANDS];
    Jm__Scalar scalars[JM_MAX_SCALARS], *scalar_list[JM_MAX_SCALARS];
    uint32_t tile[3];
};

/* The result points into both arguments. */
Jm__Job *describe_job(const jm_job *job, struct job_message *message);
Jm__Scalar *describe_scalar(const jm_scalar *scalar, Jm__Scalar *message);
