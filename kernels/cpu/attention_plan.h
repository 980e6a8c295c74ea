/* Which attention the CPU takes, and how it is divided among threads. */
#pragma once

#include "kernels/cpu/attention.h"

/* NULL if it has none. */
const char *objection_to_attention(const struct problem *problem);

double attention_seconds_at_full_speed(const struct microkernel *kernel, const struct problem *problem);

/* Returns false if out of memory. */
bool attention_prepare(struct nest *nest, const struct machine *machine);

/* For the work's segments together, in place of its nest's own. */
struct schedule schedule_attention(const struct work *work, const struct machine *machine);
