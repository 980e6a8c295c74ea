/* A graph's run. It is one step in its queue, ahead of which a walk lists the plan's steps as they are due.
 */
#pragma once

#include "server/worker/schedule/walk.h"

/* Checks the binding and gives the run the queue's next ticket. */
jm_status graph_run_add(struct run_queue *queue, struct graph *graph, const struct graph_binding *binding,
                        uint64_t failures_seen, struct failure *failure);

static inline struct walker *walker_of(const struct run *run) {
    return OWNER(run->unfolding, struct walk, unfolding)->walkers[0];
}
