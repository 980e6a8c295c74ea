/* The level-3 routines other than gemm, syrk and herk. */
#pragma once

#include "client/blas/resident/method.h"

extern const struct method trsm_method;     /* and LAPACK's trtrs */
extern const struct method multiply_method; /* trmm, symm and hemm */
extern const struct method gemmt_method;    /* and syr2k and her2k */
