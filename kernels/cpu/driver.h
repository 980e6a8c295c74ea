/* Sets up the loop nest for a problem, and runs it. */
#pragma once

#include "kernels/cpu/work.h"

/* A pure function. Returns the schedule's seconds, and describes it in `reason`. */
double nest_estimate(const struct engine *engine, const struct machine *machine,
                     const struct problem *problem, char *reason, size_t reason_size);

/* NULL if out of memory. `problem` must outlive the nest. */
struct nest *nest_new(const struct engine *engine, const struct machine *machine,
                      const struct problem *problem);
void nest_free(struct nest *nest);
size_t nest_bytes(const struct nest *nest);
const struct schedule *nest_schedule(const struct nest *nest);

/* Does the cursor's next pass, and returns the share of its item that is then done: 1 when all of it is,
 * and never 0. A pass that has taken about `allowed_ns` pauses. */
double run_pass(const struct work *work, struct cursor *cursor, struct scratch *scratch, uint64_t allowed_ns);
