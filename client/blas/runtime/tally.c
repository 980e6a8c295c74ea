#include "client/blas/runtime/tally.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/blas/runtime/environment.h"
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

static struct {
    struct total {
        _Atomic uint64_t calls, flops;
    } totals[ROUTINE_COUNT][ROUTE_COUNT];
    char device[64], error[512];
} tally;

void tally_call(enum routine routine, enum route route, double flops) {
    if (!settings.log)
        return;
    tally.totals[routine][route].calls++;
    tally.totals[routine][route].flops += (uint64_t)flops;
}

void tally_device(const char *name) {
    snprintf(tally.device, sizeof tally.device, "%s", name);
}

void tally_error(const char *sentence) {
    snprintf(tally.error, sizeof tally.error, "%s", sentence);
}

void tally_clear(void) {
    memset(&tally, 0, sizeof tally);
}

__attribute__((destructor)) static void print_tally(void) {
    if (!settings.log)
        return;
    unsigned environment = environment_swap(DEFAULT_ENVIRONMENT);
    for (int routine = 0; routine < ROUTINE_COUNT; routine++)
        for (int route = 0; route < ROUTE_COUNT; route++) {
            const struct total *total = &tally.totals[routine][route];
            uint64_t calls = total->calls;
            if (calls)
                fprintf(stderr, "jmblas[%d]: %s: %" PRIu64 " call%s, %.3f Gflop, to %s: %s\n", getpid(),
                        routines[routine].name, calls, calls == 1 ? "" : "s", (double)total->flops * 1e-9,
                        route <= SENT_FORCED ? tally.device : "own BLAS", reasons[route]);
        }
    if (*tally.error)
        fprintf(stderr, "jmblas[%d]: last error: %s\n", getpid(), tally.error);
    environment_swap(environment);
}
