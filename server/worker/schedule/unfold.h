/* Unfolds a step into its passes, or a graph's run into its steps, as the run goes. So a run holds only those
 * in flight, however many there are. */
#pragma once

#include "server/worker/schedule/run.h"

static inline bool run_step_unfolds(const struct run_step *step) {
    return !step->whole && (step->run->unfolding || step->step->passes);
}

/* For a `next` that unfolds: makes its next part `next`, or exhausts it, or fails the run. False if it must
 * wait for has_room. */
bool run_queue_unfold(struct run_queue *queue, struct buffers *buffers);

/* The share of its run that is started, 0 to 1. */
float run_step_progress(const struct run_step *step);
