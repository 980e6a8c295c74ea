#pragma once

#include "client/blas/interpose/call.h"

/* Does the call, through the daemon or the program's own library. */
void dispatch(const struct call *call);
