/* From a size of block to blocks, items and passes, for products and apply jobs alike. Costs are in cycles.
 */
#pragma once

#include "kernels/cpu/nest.h"

int threads_for(const struct machine *machine, double cycles);

/* Sets m, n and the parts from the problem. */
struct blocking oriented_blocking(const struct problem *problem, bool transposed);

/* Of the problem's rows, the most that a block should have, so that their reductions' state stays small. */
int64_t most_held_rows(const struct machine *machine, const struct problem *problem);

void count_blocks(struct blocking *blocking, const struct problem *problem);

/* Groups blocks into items, and times the job. */
void schedule_items(struct blocking *blocking, double block_cycles, int threads);
