/* From a problem's IR to encoded nodes and specialization constants. */
#pragma once

#include "kernels/problem.h"
#include "kernels/xe/module.h"

enum xe_program_mode {
    XE_BUILT_IN,   /* needs no module of its own */
    XE_FOLDED,     /* compiled into the kernel */
    XE_INTERPRETED /* too long for that: a second kernel reads its nodes from memory */
};

enum xe_program_mode xe_mode_of(const struct problem *problem);

bool xe_needs_fp64(const struct problem *problem);
bool xe_is_top(const struct problem *problem);

/* The module that runs the problem in `family`; for an interpreted program, only the product. */
void xe_kernel_variant(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                       struct xe_variant *variant);

void xe_interpreter_variant(const struct xe_gpu *gpu, const struct problem *problem,
                            struct xe_variant *variant);

/* How many nodes follow a launch. */
int xe_node_count(const struct problem *problem);

/* Sets what a launch says of the program, and writes the nodes that follow it. */
void xe_write_program(const struct problem *problem, const jm_number *scalars, struct xe_launch *launch);
