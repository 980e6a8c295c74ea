/* A plan's slow preparations. Those of different programs run side by side, so far as its user may. */
#pragma once

#include "server/worker/plan/plan.h"

/* `done` follows from the event loop, with the outcome in plan->failure. False without memory. */
bool compiles_start(struct plan *plan, void (*done)(struct plan *plan));

/* No more will begin. True if none is running: then `done` is not called. */
bool compiles_withdraw(struct plan *plan);
