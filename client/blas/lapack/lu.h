#pragma once

#include "client/blas/resident/method.h"

extern const struct method lu_method; /* getrf, getrs and gesv */
extern const struct method getri_method;
