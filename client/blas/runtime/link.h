/* Connections to the daemon, with the queues and buffers that calls reuse. Each call in flight has a link of
 * its own, so none ever waits for another. These functions act on the calling thread's. */
#pragma once

#include <stdbool.h>

#include "jm.h"

/* A lane is a queue with its share of the staging. One is filled or emptied while the others run. Beyond the
 * lanes' staging there is a little for diagonal blocks. */
enum { LANES = 4, STAGING_COUNT = LANES + 2, RESIDENT_COUNT = 6 };

/* For the log. It outlasts a connection. */
struct link_latest {
    char device[64], error[512];
};

struct link_latest link_latest(void);

/* Takes an idle link, or makes one. False if no daemon is available. */
bool link_acquire(void);

/* Hangs up if something failed. */
void link_release(void);

const jm_device_info *link_device(void);

/* Notes a libjm call's result, and returns whether it succeeded. */
bool link_check(jm_status status);
bool link_has_failed(void);

/* Whether the failure was only a lack of room on the device, which is no reason to hang up. So no job may be
 * in flight when a resident buffer grows. */
bool link_is_full(void);

/* These return NULL after a failure. A buffer that has to grow loses its contents. */
jm_queue *link_queue(int lane);
jm_buffer *link_staging(int index, int64_t bytes);
jm_buffer *link_resident(int index, int64_t bytes);
int64_t link_resident_size(int index);

/* For a decomposition's arrays. It is kept for later calls only if it is no larger than the staging. */
jm_buffer *link_solver_buffer(int64_t bytes);

/* False once the daemon has said that it has none that works. The first call starts it. */
bool link_has_solver(void);

/* A refusal counts as a lack of room. */
jm_status link_decompose(const jm_decomposition *decomposition);

/* The most that a lane's staging may be asked for, and the most device memory that is kept between calls. */
int64_t link_staging_limit(void);
int64_t link_resident_limit(void);

void link_forget(void);
