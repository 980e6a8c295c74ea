/* Merging single products. Their rows are copied into a stack and multiplied. Only if all went well are the
 * results copied out. */
#pragma once

#include "server/worker/schedule/run.h"

/* For a new plan, which gets an attachment if its jobs can be merged. */
void merge_examine(struct plan *plan, const Jm__Job *job, const struct binding *binding);

/* For a new run of a plan that has an attachment. The run gets one too, if it can be merged. */
void merge_enlist(struct run *run, const struct binding *binding);
