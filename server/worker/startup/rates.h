/* How fast the device multiplies each type, and how fast it is fed. */
#pragma once

#include "server/worker/plan/plan.h"

enum { PRECISION_END = JM_PRECISION_SPLIT + 1 };

/* Room for the rates in a device's description. */
struct listed_rates {
    Jm__Rate rates[TYPE_END * PRECISION_END], *pointers[TYPE_END * PRECISION_END];
};

/* Takes the rates from `earlier`, which may be NULL, if they hold for this device, and else measures them.
 * Gives them to the back end and adds them to `described`. One that cannot be measured is left out. */
void rates_find(const struct planner *planner, const Control__Ready *earlier, struct listed_rates *listed,
                Jm__Device *described);
