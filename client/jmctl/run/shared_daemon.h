/* A private daemon that one user's processes share on a node. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/failure.h"

/* The path of `name` in the folder where `file` really lies. */
jm_status find_beside(const char *file, const char *name, char path[PATH_MAX], struct failure *failure);

/* Wherever clients look, and within a second. One that ends when idle does not count. */
bool daemon_answers(void);

/* Starts jmd unless another rank of the job has, and sets JM_SOCKET. It leaves a descriptor open across
 * exec: the daemon runs until every rank has exited, and all copies of that are closed. */
jm_status shared_daemon_join(struct failure *failure);

/* Starts the one that libjm looks for last, unless it runs, and prints its socket. It gets the cores of
 * `launcher`, unless that is 0. */
jm_status shared_daemon_start(const char *idle_seconds, pid_t launcher, struct failure *failure);
