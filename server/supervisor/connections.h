/* Reads requests from the clients' sockets, a few at a turn. */
#pragma once

#include "proto/failure.h"

/* Takes over a newly accepted socket. */
void client_admit(int socket);

/* Says why, and closes the socket. */
void client_turn_away(int socket, const struct failure *why);

/* Tries again each request that waits for a device. */
void clients_resume(void);
