/* The linker sends the worker's allocations here. */
#pragma once

#include <stdbool.h>

/* While it is set, one in twenty of this thread's fails. */
extern _Thread_local bool allocations_may_fail;
