#pragma once

#include "client/blas/resident/method.h"

extern const struct method geqrf_method, orgqr_method, ormqr_method, gels_method, gelsd_method;
