/* The process's connection to the daemon, with the queues and buffers that calls reuse. */
#pragma once

#include <stdbool.h>

#include "jm.h"

/* A lane is a queue with its share of the staging. One is filled or emptied while the others run. */
enum { LANES = 4 };

/* For the log. It outlasts a connection. */
extern struct link_latest { char device[64], error[512]; } link_latest;

/* Connects if need be, and gives this thread sole use of the link. False if no daemon is available. */
bool link_acquire(void);

/* Hangs up if something failed. Returns whether all that was used had been set up beforehand. */
bool link_release(void);

const jm_device_info *link_device(void);

/* Notes a libjm call's result, and returns whether it succeeded. */
bool link_check(jm_status status);
bool link_has_failed(void);

/* These return NULL after a failure. A buffer that has to grow loses its contents. */
jm_queue *link_queue(int lane);
jm_buffer *link_staging(int lane, int64_t bytes);
jm_buffer *link_resident(int64_t bytes);

/* The most that those two may be asked for. */
int64_t link_staging_limit(void);
int64_t link_resident_limit(void);

void link_forget(void);
