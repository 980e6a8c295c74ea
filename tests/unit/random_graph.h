#pragma once

#include "tests/fuzz/fuzz.h"

/* Draws a graph of valid jobs on few temporaries, with views that overlap in every way. Its plan must give
 * the very bits of its jobs, unless it has attention. */
void random_graph_check(struct input *input);
