/* The threads that copy. They start when first needed, and sleep between calls. */
#ifndef JM_BLAS_CREW_H
#define JM_BLAS_CREW_H

/* How many shares can run at once, the caller's included. */
int crew_size(void);

typedef void crew_task(const void *argument, int share, int shares);

/* Each thread takes the next share as it comes free.
 * Returns when every share is done, with their floating-point flags set in the calling thread.
 * The caller holds the link's lock. */
void crew_run(crew_task *task, const void *argument, int shares);

/* Before the first task, and in a child of fork. */
void crew_reset(void);

#endif
