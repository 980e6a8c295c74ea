/* The kernels that this CPU can run. */
#ifndef JM_SERVER_BACKENDS_CPU_TABLE_H
#define JM_SERVER_BACKENDS_CPU_TABLE_H

#include "kernels/cpu/work.h"
#include "server/worker/backend.h"

/* Sets the kernels, the engine and the note. Each kernel's detail is a struct engine. */
void describe_kernels(struct device_facts *facts);

#endif
