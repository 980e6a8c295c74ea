#pragma once

#include "client/blas/resident/method.h"

extern const struct method eigen_method, singular_method;
