/* The threads. A slice is a grant of time: lanes run until it is used up, and pause between two passes.
 * Only the event loop calls these functions. */
#pragma once

#include "server/backends/cpu/job.h"
#include "server/worker/backend.h"

#define SLICE_NS (3 * MILLISECOND)

/* Starts no thread yet. The first `pollers` threads spin briefly when they run out of work. */
bool pool_open(int threads, int pollers);
void pool_close(void);

/* Whether a slice of the task would be run soon. */
bool pool_has_room(const struct task *task, const struct schedule *schedule);

/* Grants a slice, for which there must be room. Fails only if no thread can be started. */
jm_status pool_grant(struct task *task, struct job *job, struct failure *failure);

/* Calls slice_finished() for each slice that has ended. */
void pool_poll(void);

/* The threads that have work, and when the last of it should be done. */
int pool_demand(uint64_t *expected_end);
