#ifndef JM_SERVER_WORKER_STARTUP_KNOWN_ANSWER_H
#define JM_SERVER_WORKER_STARTUP_KNOWN_ANSWER_H

#include "server/worker/plan/plan.h"

/* Runs a small job with an exact answer on each kernel, and withdraws those that get it wrong.
 * Fails if no kernel is left. */
jm_status prove_kernels(const struct planner *planner, struct failure *failure);

#endif
