/* The reply to a status request, from the ledgers alone. */
#ifndef JM_SUPERVISOR_STATUS_H
#define JM_SUPERVISOR_STATUS_H

#include "server/supervisor/client.h"

jm_status status_send(struct client *client, struct failure *failure);

#endif
