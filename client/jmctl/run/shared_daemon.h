/* A private daemon that the ranks of one user's job share on a node, until the last of them has exited. */
#pragma once

#include <stdbool.h>

#include "proto/failure.h"

/* Wherever clients look, and within a second. */
bool daemon_answers(void);

/* Starts the program `jmd` unless another rank has, and sets JM_SOCKET. It leaves a descriptor open across
 * exec: the daemon runs until every rank has exited, and all copies of that are closed. */
jm_status shared_daemon_join(const char *jmd, struct failure *failure);
