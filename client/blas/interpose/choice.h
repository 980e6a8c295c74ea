/* Decides whether the daemon would be faster. No clock enters: the choice follows from cached rates and from
 * the calling thread's earlier calls, so every run of a program makes the same. */
#pragma once

#include "client/blas/interpose/tally.h"

/* `core_rate` is that of the program's library on products. */
enum route choose(const struct cost *cost, double core_rate);

void choice_forget(void);
