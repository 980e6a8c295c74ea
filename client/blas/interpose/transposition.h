/* NumPy hands LAPACK a copy by columns, which it makes with one ?copy for each. Every element then misses the
 * cache, and new pages are touched one by one, so this can take longer than the routine. Such a series of
 * calls is shared among the copying threads. The bits are the same either way, so the clock may decide. */
#pragma once

#include "client/blas/interpose/call.h"

enum { SHORTEST_SHARED_COPY = 2048 };

void transposition_copy(const struct call *call);
