/* Runs the passes whose kernel is host_take, on background threads. */
#pragma once

#include "server/worker/plan/plan.h"

/* As a back end's start(). It holds nothing between slices, so there is nothing to retire. */
enum start_result host_take_start(struct task *task, struct background *background, struct client *client,
                                  struct failure *failure);
