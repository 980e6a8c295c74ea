/* The kernel table. */
#pragma once

#include "server/backends/ze/device.h"

/* Lists the kernels that the open device can run, and notes what it cannot. */
void table_fill(struct device_facts *facts);

enum xe_family table_family(const struct kernel *kernel);
