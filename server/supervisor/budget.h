/* The supervisor keeps the memory budget, and the watches on clients' files, beyond any worker's life. */
#pragma once

#include "proto/failure.h"
#include "server/budget.h"

/* Every worker inherits these. The second is -1 if the user may have no more inotify instances. */
extern int budget_memfd, budget_watches;

/* Does nothing once it has succeeded. */
jm_status budget_open(struct failure *failure);

/* For a worker that has ended. */
void budget_let_go(uint32_t holder);
