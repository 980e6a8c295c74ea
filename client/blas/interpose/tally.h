/* Where calls went and why, printed at exit if JM_BLAS_LOG is set. */
#pragma once

#include "client/blas/interpose/call.h"

enum route {
    /* Done by offload() */
    SENT_FASTER,
    SENT_FORCED,
    KEPT_AFTER_FAILURE,
    /* Never weighed */
    KEPT_SMALL,
    KEPT_INVALID,
    KEPT_ROUNDING,
    KEPT_NO_MEMORY,
    /* Weighed, so their times are worth learning */
    KEPT_FASTER,
    KEPT_NOT_WORTH_STARTING,
    KEPT_NO_KERNEL,
    KEPT_NO_DAEMON,
    ROUTE_COUNT
};

void tally_call(enum routine routine, enum route route, double flops);
void tally_clear(void);
