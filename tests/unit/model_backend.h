/* A back end that does what kernels/problem.h says in the plainest way, in doubles, and asserts what it is
 * promised. It knows only the operations that the tests use. */
#pragma once

#include "server/worker/backend.h"

extern struct model {
    int64_t part_width;
    int64_t longest_chain;
    const struct kernel *flawed; /* its reductions miss a row's last element */
    int tasks_started, products_started, tasks_held, steps_prepared;
} model;
