/* Products of one a, such as an attention's queries, keys and values, may run side by side. */
#pragma once

#include "server/backends/cuda/routes/recording.h"

/* Whether the task, as the burst's next slice, need not wait for the slices that may then still be running.
 */
bool is_independent(const struct burst *burst, const struct task *task);
