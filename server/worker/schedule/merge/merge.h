/* Merging: waiting products that differ only in their rows run as one, so that their b is read once.
 *
 * The jobs stay in their own queues, and their turns go to the stack's queue. That first copies their rows in
 * and multiplies. Only if all went well does it copy the results out; otherwise each job runs by itself. */
#pragma once

#include "server/worker/schedule/run.h"

/* For a new plan, which gets an attachment if its jobs can be merged. */
void merge_examine(struct plan *plan, const Jm__Job *job, const struct binding *binding);

/* For a new run of a plan that has an attachment. The run gets one too, if it can be merged. */
void merge_enlist(struct run *run, const struct binding *binding);

enum merge_turn {
    MERGE_OFFER, /* the next step of *offered, which is the run's own queue or a private one */
    MERGE_WAIT,  /* until some slice or job has ended */
    MERGE_ENDED  /* the merge's jobs have changed */
};

/* It is the turn of a run that has an attachment. */
enum merge_turn merge_take_turn(struct run *run, struct run_queue **offered);

/* The run's own first step has started. */
void merge_note_start(struct run *run);

/* Divides a private queue's time among its jobs' queues. */
void merge_charge(struct run_queue *queue, int64_t ns);
