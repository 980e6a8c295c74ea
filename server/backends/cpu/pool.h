/* The threads. A slice is a grant of time: lanes run until it is used up, and pause between two passes.
 * Only the event loop calls these functions. */
#pragma once

#include "server/backends/cpu/job.h"
#include "server/worker/backend.h"

/* Starts no thread yet. The first `pollers` threads spin briefly when they run out of work. */
bool pool_open(int threads, int pollers);
void pool_close(void);

/* What of the task would be run soon. A brief one is granted whole, and may then follow `previous`. */
enum admission { ADMIT_LATER, ADMIT_SLICE, ADMIT_WHOLE };
enum admission pool_admission(const struct task *task, const struct schedule *schedule);

/* Grants what was admitted. Fails only if no thread can be started. */
jm_status pool_grant(struct task *task, struct job *job, enum admission admission, struct failure *failure);

/* Whether a job that was granted whole has yet to finish writing there. */
bool pool_is_writing(const struct memory *memory);

/* Calls slice_finished() for each slice that has ended. */
void pool_poll(void);

/* The threads that have work, and when the last of it should be done. */
int pool_demand(uint64_t *expected_end);
