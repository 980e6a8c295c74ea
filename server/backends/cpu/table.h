/* The kernels that this CPU can run. */
#pragma once

#include "kernels/cpu/work.h"
#include "server/worker/backend.h"

/* Sets the kernels, the engine and the note. Each kernel's detail is a struct engine. */
void describe_kernels(struct device_facts *facts);

/* The kernel's engine, or that of its name for 64-bit sums of bytes. NULL if it has none for the problem. */
const struct engine *engine_for(const struct kernel *kernel, const struct problem *problem);
