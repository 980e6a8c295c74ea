/* The worker's side of the rings: which are polled, reading their entries, and announcing a job's end. */
#pragma once

#include "server/worker/ipc/queue.h"

jm_status ring_server_attach(struct queue *queue, int memfd, struct failure *failure);

/* Starts or stops polling the queue's ring, if it has one. */
void ring_server_poll(struct queue *queue);
void ring_server_stop(struct queue *queue);

/* Takes what the polled rings hold, and stops polling those long unused. Returns whether it took any. */
bool ring_server_gather(struct server *server);

/* Takes every entry, whatever the user's limit: a request that was sent after them must come after them.
 * False if some are left for the next call, since they name evicted plans. */
bool ring_server_catch_up(struct queue *queue);
bool ring_server_catch_up_all(struct client *client);

/* Before sleeping. False if an entry came meanwhile. */
bool ring_server_stop_all(struct server *server);

/* Tells the client, through its ring or its socket. */
void ring_server_announce(const struct run *run);

/* Must follow announcements. It is cheaper a little later, once their stores have drained. */
void ring_server_wake_sleepers(struct server *server);

void ring_server_show_progress(const struct run *run, float progress);
