/* This worker's claims on the budget of the whole daemon. */
#pragma once

#include "proto/failure.h"
#include "server/budget.h"
#include "server/worker/accounts/limits.h"

struct claims {
    struct budget *budget;
    int watches;
    uint32_t holder, most_each;
    bool must_watch;
    uint32_t uses[BUDGET_CLAIMS];     /* by this worker */
    int watch_numbers[BUDGET_CLAIMS]; /* working memory */
};

/* For zeroed `claims`. `watches` is the daemon's inotify instance, or -1. A shared daemon refuses a file that
 * it cannot watch. */
void claims_open(struct claims *claims, struct budget *budget, int watches, uint32_t holder,
                 bool admits_many);

/* `memfd` is -1 for a device buffer. A file counts once, however many devices and connections map it. */
jm_status claim_take(struct claims *claims, const struct limits *limits, uint32_t uid,
                     const struct memory *memory, int memfd, struct claim **claim, struct failure *failure);

/* For memory that is no buffer's. */
jm_status claim_take_bytes(struct claims *claims, const struct limits *limits, uint32_t uid, uint64_t bytes,
                           struct claim **claim, struct failure *failure);

void claim_release(struct claims *claims, struct claim *claim);
