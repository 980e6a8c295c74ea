/* Steps that only make a list of copies. They have no problem, and are never prepared or retired. */
#pragma once

#include "server/worker/plan/plan.h"

extern const struct step copying_step;

/* As a back end's start(). */
enum start_result copies_start(struct task *task, struct failure *failure);
