/* An inventory, for the files that make one. */
#pragma once

#include <stdbool.h>

#include "client/lib/error.h"
#include "jm.h"

struct jm_inventory {
    struct allocation *allocations; /* everything that the devices point to */
    bool out_of_memory;
    size_t device_count;
    jm_device_info devices[];
};

/* catalogue.c. What each published architecture offers, whether or not this machine has one. */
extern const jm_device_info catalogue[];
extern const size_t catalogue_count;

/* NULL without memory. */
jm_inventory *inventory_new(size_t device_count);

/* Zeroed memory that lives as long as the inventory; NULL, and remembered, if there is none. */
void *inventory_allocate(jm_inventory *inventory, size_t count, size_t size);

/* Makes the inventory independent of the strings, kernels and rates that its devices point to, and gives it
 * to the caller. If it is NULL or any allocation for it failed, frees it and fails. */
jm_status inventory_finish(jm_inventory *inventory, jm_inventory **finished);
