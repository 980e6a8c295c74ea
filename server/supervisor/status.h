/* The reply to a status request, from the ledgers alone. */
#pragma once

#include "server/supervisor/client.h"

jm_status status_send(struct client *client, struct failure *failure);
