/* Calls the program's own BLAS and LAPACK: those that it would have called without libjmblas. */
#pragma once

#include "client/blas/interpose/call.h"

/* With no such routine to be found, this ends the program, as the dynamic linker would have. */
void own_call(const struct call *call);

/* Likewise, and what that routine calls on this thread stays in the process too. */
void own_call_wholly(const struct call *call);

/* Whether this thread's calls must stay. The reference CBLAS calls the Fortran names, and LAPACK calls BLAS,
 * so work that was passed on can arrive again. */
extern _Thread_local bool own_has_thread __attribute__((tls_model("initial-exec")));

/* It points to `origin`. What it runs stays in the process. */
struct library own_library(const struct origin *origin);
