#include "client/blas/interpose/tally.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/blas/runtime/environment.h"
#include "client/blas/runtime/link.h"
#include "client/blas/runtime/settings.h"

static const char *const reasons[ROUTE_COUNT] = {
    [SENT_FASTER] = "faster there",
    [SENT_FORCED] = "forced by JM_BLAS_MIN",
    [KEPT_SMALL] = "too small",
    [KEPT_INVALID] = "invalid arguments",
    [KEPT_ROUNDING] = "the program does not round to nearest",
    [KEPT_NO_MEMORY] = "no memory to find the width of its integers",
    [KEPT_FASTER] = "the daemon would be no faster",
    [KEPT_NOT_WORTH_STARTING] = "too little work so far to repay setting up",
    [KEPT_NO_KERNEL] = "the device has no kernel for that type",
    [KEPT_NO_DAEMON] = "no daemon was available",
    [KEPT_AFTER_FAILURE] = "the daemon failed during the call",
};

static struct total { _Atomic uint64_t calls, flops; } totals[ROUTINE_COUNT][ROUTE_COUNT];

void tally_call(enum routine routine, enum route route, double flops) {
    if (!settings.log)
        return;
    totals[routine][route].calls++;
    totals[routine][route].flops += (uint64_t)flops;
}

void tally_clear(void) {
    memset(totals, 0, sizeof totals);
}

__attribute__((destructor)) static void print_tally(void) {
    if (!settings.log)
        return;
    unsigned environment = environment_swap(DEFAULT_ENVIRONMENT);
    for (int routine = 0; routine < ROUTINE_COUNT; routine++)
        for (int route = 0; route < ROUTE_COUNT; route++) {
            const struct total *total = &totals[routine][route];
            uint64_t calls = total->calls;
            if (calls)
                fprintf(stderr, "jmblas[%d]: %s: %" PRIu64 " call%s, %.3f Gflop, to %s: %s\n", getpid(),
                        routines[routine].name, calls, calls == 1 ? "" : "s", (double)total->flops * 1e-9,
                        route <= SENT_FORCED ? link_latest.device : "own BLAS", reasons[route]);
        }
    if (*link_latest.error)
        fprintf(stderr, "jmblas[%d]: last error: %s\n", getpid(), link_latest.error);
    environment_swap(environment);
}
