/* What a check is given, and what it finds. */
#pragma once

#include "kernels/expr/job.h"

#define CHECK_DEFAULT_EFFORT (UINT64_C(1) << 28) /* about a second */
#define CHECK_MOST_EFFORT (UINT64_C(1) << 35)
#define CHECK_EVERYTHING UINT64_MAX

/* A job that the daemon has accepted. The address of each operand's element 0 stands for its buffer. */
struct check_job {
    jm_job job;
    const void *before[JOB_OPERANDS]; /* may be NULL if the job does not read the operand */
    const void *after[JOB_OPERANDS];  /* may be NULL if the job does not write it */
    /* Roughly how many multiply-adds to spend; 0 means CHECK_DEFAULT_EFFORT. A job that needs more is
     * sampled: the four corners of every batch, and then elements spread over all of it. With
     * reductions, each output's last element is checked whatever the effort, up to CHECK_MOST_EFFORT. */
    uint64_t effort;
};

struct check_result {
    uint64_t positions; /* batches x rows x columns; with reductions or takes, of each output in turn */
    uint64_t checked;   /* how many of them were compared */
    uint64_t wrong;
    uint64_t undecided; /* checked ones that rounding lets take any value, as next to a pole */
    double worst;       /* the largest error, as a share of its bound */
    uint32_t left_out;  /* bit i: one element of operand i would take more than the most effort, so none was
                           checked */
};
