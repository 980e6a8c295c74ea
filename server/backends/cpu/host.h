/* What the machine has. */
#pragma once

#include "server/worker/backend.h"

/* Sets the model, the architecture, the UUID and the facts about memory. */
void host_describe(struct device_facts *facts);

int64_t host_l2_bytes(void);

/* Zeroed memory, in huge pages if `huge` and the system has them. NULL if there is none. */
void *pages_map(size_t size, bool huge);
void pages_unmap(void *pages, size_t size); /* NULL is allowed */
