/* Decides whether the daemon would be faster: from estimates at first, then from the times of like calls. */
#pragma once

#include "client/blas/interpose/tally.h"

enum place { IN_PROCESS, ON_DAEMON, PLACE_COUNT };

enum route choose(struct origin origin, const struct product *product);

/* The product ran there from `started`, on now_ns()'s clock, until now. */
void choice_learn(const struct product *product, enum place place, uint64_t started);

void choice_forget(void);
