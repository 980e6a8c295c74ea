/* The conformance suite: seeded random jobs on every kernel of a device, checked against the reference. */
#pragma once

#include "client/selftest/trial.h"

struct suite {
    struct trial_settings
        trials;         /* programs 0: few on a GPU, where each costs a compile, and many on a CPU */
    const char *kernel; /* a name, or a label or its start, such as amx:bf16; NULL means all */
    int64_t only_case;  /* negative: all */
    uint64_t rounds;    /* in each, a product kernel runs one case, and an apply kernel several */
    double seconds;     /* no new round starts after this */
    int threads;        /* 0: one for each processor, up to 16 */
    int silence_ms;     /* how long the daemon may be silent */
    int verbosity;      /* 1 lists the kernels, and 2 also every job */
};

/* Whether `wanted` is NULL, the label, or its start up to a colon. */
bool label_matches(const char *label, const char *wanted);

/* Prints a line for each failure as it happens, then a summary. Returns how many there were.
 * If the daemon falls silent, it stops there and fills in `silence`, which starts as zeros. */
int suite_run(const struct suite *suite, const jm_device_info *device, struct failure *silence);
