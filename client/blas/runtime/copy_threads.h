/* The threads that copy. They start when first needed, and sleep between calls. */
#pragma once

/* How many shares can run at once, the caller's included. */
int copy_threads_size(void);

typedef void copy_threads_task(const void *argument, int share, int shares);

/* Each thread takes the next share as it comes free.
 * Returns when every share is done, with their floating-point flags set in the calling thread. */
void copy_threads_run(copy_threads_task *task, const void *argument, int shares);

/* Before the first task, and in a child of fork. */
void copy_threads_reset(void);
