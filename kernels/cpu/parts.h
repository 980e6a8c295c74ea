/* Which problems with reductions the nest takes, and in parts of what width. Neither depends on the number of
 * rows, nor on the machine. */
#pragma once

#include "kernels/cpu/work.h"

int64_t choose_part_width(const struct problem *problem);

/* Why the engine cannot run the problem, or NULL. */
const char *objection_to(const struct engine *engine, const struct problem *problem);
