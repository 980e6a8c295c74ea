#pragma once

#include "server/worker/ipc/queue.h"

/* Carries out the request that the queue has read, and sees that it gets its reply. False if it is not yet
 * due, since entries of the rings must come first. */
bool request_serve(struct queue *queue);
