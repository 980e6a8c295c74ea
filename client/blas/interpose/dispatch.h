#ifndef JM_BLAS_INTERPOSE_DISPATCH_H
#define JM_BLAS_INTERPOSE_DISPATCH_H

#include "client/blas/interpose/call.h"

/* Does the call, through the daemon or the program's own BLAS. */
void dispatch(const struct call *call);

#endif
