/* The worker's loop: it polls just after activity, and otherwise sleeps in the kernel. */
#ifndef JM_SERVER_WORKER_EVENT_LOOP_H
#define JM_SERVER_WORKER_EVENT_LOOP_H

#include "proto/failure.h"

/* The clock, read at least once a turn. */
extern uint64_t loop_time;

/* How many cores the process may use. */
extern int loop_cores;

jm_status loop_open(struct failure *failure);

/* Returns once the worker has drained. */
void loop_run(void);

/* For libuv's callbacks: a request is likely to follow what they did. */
void loop_note_activity(void);

#endif
