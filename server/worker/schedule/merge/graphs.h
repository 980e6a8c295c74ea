/* Merging graphs' runs: they take one walk together. Each is the first in its queue, and writes its own
 * outputs. */
#pragma once

#include "server/worker/schedule/run.h"

/* For a new run of a graph. It gets an attachment, if it can be merged. */
void merge_enlist_graph(struct run *run);
