/* Reads requests from the clients' sockets, a few at a turn. */
#pragma once

#include "proto/failure.h"

/* Takes over a newly accepted socket. */
void client_admit(int socket);

/* Says why, and closes the socket. */
void client_turn_away(int socket, const struct failure *why);

/* Has `idle` called once there has been no client for options.exit_ms, unless that is 0. */
void clients_watch_for_idle(void (*idle)(void));

/* Tries again each request that waits for a device. */
void clients_resume(void);
