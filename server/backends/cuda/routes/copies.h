/* A task's list of copies, as launches of the move kernel in the direct stream. Host bytes pass through a
 * ring of pinned memory, which the event loop fills as a slice starts and empties as it ends. The kernel
 * itself writes a larger output, once its buffer is pinned. */
#pragma once

#include "kernels/cuda/abi/moves.h"
#include "server/backends/cuda/device.h"

struct copy_slice {
    const struct copy *first, *end;
    uint64_t ring_start, ring_end; /* counted from the first use */
    bool uses_ring[MOST_MOVES];
};

jm_status copies_open(struct failure *failure);

/* NULL if the task has none. Otherwise the feeder should call the second function. */
const struct copy *copy_worth_pinning(const struct task *task);
void copies_pin_one(struct task *task);

/* Sets the task's progress and time for its next slice, which must then be launched. START_BUSY if it cannot
 * start yet. */
enum start_result copies_take_slice(struct task *task, struct copy_slice *slice);
cudaError_t copies_launch(const struct copy_slice *slice);

/* In the order in which they were taken. */
void copies_finish(const struct copy_slice *slice, bool has_succeeded);
