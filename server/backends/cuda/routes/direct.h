/* Jobs that lie wholly on the device and need no memory of their own. The event loop launches their
 * slices into one stream, which keeps them in order. A run's consecutive steps go together, as a burst. */
#pragma once

#include "server/backends/cuda/plan.h"

jm_status direct_open(struct failure *failure);
enum start_result direct_start(struct task *task);
enum start_result direct_start_copies(struct task *task);
void direct_flush(void);
void direct_poll(void);
uint64_t direct_rest(void);
