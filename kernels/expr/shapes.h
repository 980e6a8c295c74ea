/* The shape of each value in a program that reduces or takes. Values broadcast where they meet, as in NumPy,
 * so two that never meet may have any rows and columns. An output may be larger than its value. */
#pragma once

#include "kernels/expr/job.h"

/* Of a value that varies along an axis only through `row` or `col`: it has the size of what it meets. */
enum { ANY_SIZE = -1 };

/* A value varies along the axes whose size is not 1. A reduction's and a store's sizes are never ANY_SIZE.
 * A store has its operand's shape. */
struct value_shape {
    int64_t sizes[JM_MAX_RANK]; /* as tensor_size counts axes */
    int64_t length;             /* of a reduction: how many values go into a result, which may be 0 */
    uint32_t rank;              /* of a store: how many dimensions NumPy would give it */
};

/* The axis of a shape along which a reduction runs. */
static inline int reduced_axis(const struct ir_node *node) {
    return node->axis == ALONG_ROW ? JOB_COLUMNS : JOB_ROWS;
}

/* Checks that the shapes agree, and gives one for each node of program->ir, which may have been replaced by
 * its lowered form. Factors have rows and columns. The caller frees *shapes. */
jm_status job_value_shapes(const jm_job *job, const struct job_program *program, struct value_shape **shapes,
                           struct failure *failure);
