/* Merging: waiting products, or runs of graphs, that differ only in their rows run as one, so that their
 * weights are read once.
 *
 * The runs stay in their own queues, and their turns go to a merger's queue. If the work there fails, each
 * run that still can runs by itself. See products.h and graphs.h for the two kinds. */
#pragma once

#include "server/worker/schedule/run.h"

enum merge_turn {
    MERGE_OFFER, /* the next step of *offered, which is the run's own queue or a private one */
    MERGE_WAIT,  /* until some slice or job has ended */
    MERGE_ENDED  /* the merge's jobs have changed */
};

/* It is the turn of a run that has an attachment. */
enum merge_turn merge_take_turn(struct run *run, struct run_queue **offered);

/* The run's own first step has started, or its own walk has begun. */
void merge_note_start(struct run *run);

/* Divides a private queue's time among its jobs' queues. */
void merge_charge(struct run_queue *queue, int64_t ns);
