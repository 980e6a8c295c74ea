/* The back end's kernel table: choosing from it, withdrawing from it, and describing the device by it. */
#pragma once

#include <pthread.h>

#include "proto/channel.h"
#include "server/worker/plan/description.h"

struct kernel_table {
    const struct device_facts *device;
    const char *device_name;
    struct kernel_row *rows;
    pthread_mutex_t inventory_lock;
    const Jm__Inventory *inventory;
    Jm__Device described;
    Jm__BlockIo block_io;
};

jm_status table_open(struct kernel_table *table, const struct device_facts *facts, const char *device_name,
                     struct failure *failure);

void table_withdraw(struct kernel_table *table, const struct kernel *kernel, const char *why);

/* The supervisor's list of devices, for naming those that could run a refused job. It must stay valid until
 * it is replaced. */
void table_set_inventory(struct kernel_table *table, const Jm__Inventory *inventory);

/* From any thread. Sets *kernel to NULL for an empty job. `name` is the kernel that the job asks for, or
 * NULL. */
jm_status table_choose(struct kernel_table *table, const struct description *description, const char *name,
                       const struct kernel **kernel, char reason[REASON_TEXT], struct failure *failure);

/* For a job that is split into passes: whether some kernel has the types, tile and name that it asks for. */
jm_status table_check(struct kernel_table *table, const struct description *description, const char *name,
                      struct failure *failure);

/* Either may be NULL. */
struct wish {
    const char *name;
    const struct kernel *kernel;
};

/* From any thread, for one such pass. With FEATURE_REDUCE, it sets the width of part that the kernel wants.
 */
jm_status table_choose_pass(struct kernel_table *table, const struct description *description,
                            struct wish wish, struct problem *problem, const struct kernel **kernel,
                            char reason[REASON_TEXT], struct failure *failure);

/* Call it once, after any withdrawals. NULL without memory. */
Jm__Device *table_describe(struct kernel_table *table);
