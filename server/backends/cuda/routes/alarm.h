/* How a kernel tells of an index outside its table. Each slice in flight has an alarm of its own. */
#pragma once

#include "kernels/cuda/abi/rows.h"
#include "server/worker/backend.h"

/* Pinned words for `count` alarms, for as long as the device is open. */
jm_status alarms_open(int count, uint64_t **words, struct failure *failure);

/* Before a launch. Any thread may call it. A problem that takes nothing gets zeros. */
struct index_alarm alarm_set(const struct problem *problem, uint64_t *word);

/* After the launch has ended. */
jm_status alarm_check(struct index_alarm alarm, struct failure *failure);
