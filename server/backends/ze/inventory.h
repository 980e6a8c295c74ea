/* Finds the Intel GPUs, and asks the driver what one can do. */
#pragma once

#include "server/worker/backend.h"

int inventory_count(struct failure *failure);

/* Fills in `device`, but for its context, and the facts, but for the note and the kernels. */
jm_status inventory_read(int index, struct device_facts *facts, struct failure *failure);
