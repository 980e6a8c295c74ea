/* A thread that runs the slices which may block: those that pin, copy or allocate. Uploads, kernels and
 * downloads go to three streams, so that neighbouring slices overlap. */
#pragma once

#include "server/backends/cuda/plan.h"

jm_status feeder_open(struct failure *failure);
void feeder_close(void);

/* Starts a streamed task's next slice. */
enum start_result feeder_start(struct task *task);

/* Starts a slice that is only this call, on the feeder's thread. Returns false if the feeder is busy. */
bool feeder_call(struct task *task, void (*host_work)(struct task *task));

void feeder_poll(void);
void feeder_retire(struct task *task);
