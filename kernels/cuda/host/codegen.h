/* From a lowered program to the `struct Program` that device/epilogue.cuh describes. Only numbers from the IR
 * reach the text: no name or literal that a client wrote. */
#pragma once

#include "kernels/cuda/host/family.h"
#include "proto/failure.h"

struct generated {
    char *text; /* release it with free() */
    int scalar_count;
    uint16_t scalar_nodes[JOB_SCALARS]; /* the node whose value belongs in each of device_job's scalars */
};

/* `transposed`: the problem's rows are the program's columns. */
jm_status generate_program(const struct problem *problem, bool transposed, struct generated *generated,
                           struct failure *failure);

/* Roughly, the instruction slots that one element takes. */
double program_cycles(const struct ir_program *program, const struct gpu *gpu);
