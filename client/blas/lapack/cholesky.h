#pragma once

#include "client/blas/resident/method.h"

extern const struct method cholesky_method; /* potrf, potrs and posv */
