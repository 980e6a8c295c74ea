/* The program's own BLAS: the one that it would have called without libjmblas. */
#pragma once

#include "client/blas/interpose/call.h"

/* With no BLAS to be found, these end the program, as the dynamic linker would have. */
void own_call(const struct call *call);
void own_product(struct origin origin, const struct product *product);

/* In bytes, or 0 if there is no memory to find it out. */
int own_integer_width(const struct call *call);

/* The reference CBLAS calls the Fortran names, so a call that was passed on can arrive again. */
bool own_cblas_is_running(void);
