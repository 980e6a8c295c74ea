/* The daemon's socket: systemd's, the one asked for, or a private one for a command. */
#pragma once

#include "proto/failure.h"

/* Clients can connect from here on, and wait until listener_start(). */
jm_status listener_open(struct failure *failure);
void listener_start(void);

/* Removes what listener_open() made, even if that failed. May be called again. */
void listener_close(void);

const char *listener_path(void);
