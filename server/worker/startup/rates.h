/* How fast the device multiplies each type, and how fast it is fed. */
#ifndef JM_SERVER_WORKER_STARTUP_RATES_H
#define JM_SERVER_WORKER_STARTUP_RATES_H

#include "server/control.pb-c.h"
#include "server/worker/backend.h"

/* Takes the rates from `earlier`, which may be NULL, if they hold for this device, and else measures them.
 * Gives them to the back end and adds them to `described`. One that cannot be measured is left out. */
void rates_find(const struct device_facts *facts, const Control__Ready *earlier, Jm__Device *described);

#endif
