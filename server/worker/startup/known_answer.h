#pragma once

#include "server/worker/plan/plan.h"

/* Runs a small job with an exact answer on each kernel, and withdraws those that get it wrong.
 * Fails if no kernel is left. */
jm_status prove_kernels(const struct planner *planner, struct failure *failure);
