/* Sums of ledger entries. */
#pragma once

#include "server/ledger.h"

struct tally {
    uint64_t counts[COUNT_END];
};

static inline struct tally tally_with(struct tally tally, const struct usage *usage) {
    for (int i = 0; i < COUNT_END; i++)
        tally.counts[i] += usage->counts[i];
    return tally;
}

static inline void tally_add(struct tally *sum, struct tally more) {
    for (int i = 0; i < COUNT_END; i++)
        sum->counts[i] += more.counts[i];
}

/* What is left of a tally when its worker has ended: the memory is free, and jobs in flight are lost. */
static inline struct tally tally_ended(struct tally tally) {
    tally.counts[JM_ERROR_DEVICE_LOST] += tally.counts[COUNT_IN_FLIGHT];
    tally.counts[COUNT_IN_FLIGHT] = tally.counts[COUNT_DEVICE_MEMORY] = tally.counts[COUNT_HOST_MEMORY] = 0;
    return tally;
}
