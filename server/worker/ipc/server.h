/* Opens and closes clients' queues, and serves their sockets in turn. */
#pragma once

#include "server/worker/ipc/queue.h"

void server_open(struct server *server, struct accounts *accounts, const struct planner *planner, int cores);

/* Takes the socket; if the queue cannot be opened, says why there and hangs up. */
void server_open_queue(struct server *server, const Control__Open *identity, int socket);
void server_close_queue(struct queue *queue);

/* Serves one request from each of a few queues. Returns whether there was any to serve. */
bool server_take_requests(struct server *server);
