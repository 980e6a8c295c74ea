/* A worker's accounts, in memory shared with the supervisor: a status needs no answer from a busy or
 * hung worker, and the counts outlive a dead one. Only the worker writes while it lives. */
#pragma once

#include <stdatomic.h>

#include "proto/types.h"

enum { LEDGER_SLOTS = 16384, CONTROL_DESCRIPTOR = 3 };

/* What is counted. The counts below STATUS_END are of jobs by their outcome, refusals included. */
enum {
    COUNT_IN_FLIGHT = STATUS_END,
    COUNT_DEVICE_MEMORY,
    COUNT_HOST_MEMORY,
    COUNT_DEVICE_NS,
    COUNT_MERGED,
    COUNT_END
};

struct usage {
    _Atomic uint64_t connection; /* whose slot this is; another value means nothing is used */
    _Atomic uint64_t counts[COUNT_END];
};

struct ledger {
    struct usage total;
    struct usage clients[LEDGER_SLOTS];
};
