/* The machine's devices: finding them, naming them, and choosing one for `auto`. */
#pragma once

#include "server/supervisor/device.h"

enum { MAX_DEVICES = KIND_COUNT * KIND_DEVICES };

/* Reads the cache, and starts the first scan. */
void inventory_setup(void);

/* Probes every device that is not in use, and looks for new ones. */
void inventory_scan(void);
bool inventory_is_scanning(void);

/* The first scan is under way, and there was no cache. */
bool inventory_is_unknown(void);

/* That, or a device that had failed is being tried again. */
bool inventory_is_incomplete(void);

/* Whether a worker may hold a GPU in exclusive mode, counting one that was opened only to read its UUID. */
bool inventory_locks_others_out(void);

void inventory_warn_of_slow_starts(void);

/* Follows a change of devices: widens the scan, tells the workers, and writes the cache. */
void inventory_update(void);

/* The devices that are served, in order. Returns how many. */
size_t inventory_list(struct device *listed[MAX_DEVICES]);

/* These two return JM_PENDING if the answer must wait for a scan. */
jm_status inventory_find(const char *name_or_uuid, struct device **device, struct failure *failure);
jm_status inventory_choose(struct device **device, struct failure *failure);

/* Drains every worker. */
void inventory_stop(void);
void inventory_kill_workers(void);
bool inventory_has_workers(void);
