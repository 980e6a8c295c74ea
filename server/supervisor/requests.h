/* What the supervisor answers. */
#pragma once

#include "server/supervisor/client.h"

/* Until this is called, every request but Hello waits. */
void requests_start(void);

/* Sends the reply to client->request, or returns the error for the caller to send.
 * JM_PENDING: call again when a device has changed. */
jm_status request_answer(struct client *client, struct failure *failure);
