#ifndef JM_SERVER_WORKER_IPC_REQUESTS_H
#define JM_SERVER_WORKER_IPC_REQUESTS_H

#include "server/worker/ipc/queue.h"

/* Takes the rings' entries that must come before a request from the queue's socket. False if some remain. */
bool request_is_due(struct queue *queue, const Jm__Request *request);

/* Carries out the queue's request, once it is due, and sees that it gets its reply. If the request must
 * outlast the call, it is taken from the queue. */
void request_serve(struct queue *queue, const Jm__Request *request);

#endif
