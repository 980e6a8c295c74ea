/* The back end's kernel table: choosing from it, withdrawing from it, and describing the device by it. */
#ifndef JM_SERVER_WORKER_PLAN_KERNEL_TABLE_H
#define JM_SERVER_WORKER_PLAN_KERNEL_TABLE_H

#include "proto/channel.h"
#include "server/worker/plan/description.h"

jm_status table_open(const struct device_facts *facts, const char *device_name, struct failure *failure);

void table_withdraw(const struct kernel *kernel, const char *why);

/* The supervisor's list of devices, for naming those that could run a refused job. It must stay valid. */
void table_set_inventory(const Jm__Inventory *inventory);

/* Sets *kernel to NULL for an empty job. `name` is the kernel that the job asks for, or NULL. */
jm_status table_choose(const struct description *description, const char *name, const struct kernel **kernel,
                       char reason[REASON_TEXT], struct failure *failure);

/* Call it once, after any withdrawals. NULL without memory. */
Jm__Device *table_describe(void);

#endif
