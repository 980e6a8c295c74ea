/* A bounce buffer: pinned memory of the worker's own, where the small-job kernel finds the host operands that
 * cannot be pinned. The same kernel runs either way, so the bits are the same. One task holds it at a time.
 */
#pragma once

#include "server/backends/cuda/plan.h"

jm_status bounce_open(struct failure *failure);

/* Where the operand's element 0 lies there. `slot` is that of the plan's slicing. */
char *bounce_address(const struct task *task, int slot);

/* These may block. The first copies a, b and c in, and the second d's elements out. */
void bounce_in(struct task *task);
void bounce_out(struct task *task);
