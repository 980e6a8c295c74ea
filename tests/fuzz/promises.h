#pragma once

#include "server/worker/backend.h"

/* Aborts unless the task keeps what kernels/problem.h promises to back ends. It works that out in its own
 * way, sharing nothing with validation. */
void require_promises(const struct task *task);
