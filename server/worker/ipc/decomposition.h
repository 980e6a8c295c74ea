/* Validating a Decompose request. */
#pragma once

#include "server/decomposition.h"
#include "server/worker/memory/buffer.h"

jm_status decomposition_check(const Jm__Decompose *request, const struct memory *buffer,
                              struct failure *failure);
