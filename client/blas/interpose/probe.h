/* Facts about the library that a call would have reached, found by giving it tiny products. */
#pragma once

#include "client/blas/interpose/call.h"

/* The bytes in its integers, or 0 if that cannot be found out. */
int probe_width(const struct call *call);

/* One core's flops a second on a product of the call's type; infinite if that cannot be found out. It is
 * measured once, and kept in the user's cache folder for later runs. */
double probe_core_rate(const struct call *call);
