/* Unfolds a step into its passes as the run goes, so that a run holds only those in flight, however many
 * trips its loops make. */
#pragma once

#include "server/worker/schedule/run.h"

/* For a `next` that has passes: makes its next pass `next`, or fails the run. False if it must wait for
 * has_room. */
bool run_queue_unfold(struct run_queue *queue, struct buffers *buffers);

/* The share of its run that is started, 0 to 1. */
float run_step_progress(const struct run_step *step);
