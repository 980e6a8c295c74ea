/* A queue and its socket: reading requests in turn, replying without blocking, and closing. */
#ifndef JM_SERVER_WORKER_IPC_QUEUE_H
#define JM_SERVER_WORKER_IPC_QUEUE_H

#include <uv.h>

#include "proto/channel.h"
#include "proto/ring.h"
#include "server/worker/backend.h"
#include "server/worker/memory/account.h"

struct queue {
    struct link of_client; /* while it is open */
    struct client *client;
    int references; /* its socket, its plans and runs, and a chore that owes it a reply */

    /* Its socket. */
    struct channel channel;
    uv_poll_t poll;
    int polled_events;
    bool is_paused;       /* a reply is owed, so no request is read */
    bool is_broken;       /* see queue_break */
    Jm__Request *request; /* read, but not yet due */
    struct link ready;    /* may have a request to read */

    /* Its ring (intake.c). */
    struct ring *ring;
    struct link polled, announced;
    uint64_t last_used, last_announced;
    enum wait_manner manner;
    int watcher;

    struct plan **plans;
    uint32_t last_plan, likely_plan; /* ids */
    uint32_t uncharged_bytes;        /* of its kept plans' messages */

    /* Its jobs (run.c). */
    struct link runs;     /* unfinished, in order */
    struct run *next_run; /* the first with slices still to start */
    uint64_t last_ticket, failed_ticket;
    int run_count;
    struct share share;
    struct link blocked, unreviewed;
    struct claim *ring_claim;
};

/* Takes the socket; if the queue cannot be opened, says why there and hangs up. */
void queue_open(const Control__Open *identity, int socket);
void queue_close(struct queue *queue);

/* Closes it at its next turn, for callers that are in the middle of using it. */
void queue_break(struct queue *queue);

static inline bool queue_is_open(const struct queue *queue) {
    return is_listed(&queue->of_client);
}

struct queue *queue_hold(struct queue *queue);
void queue_release(struct queue *queue);

void queue_send(struct queue *queue, const Jm__Reply *reply);

/* Replies with the failure, or else with the buffer's size, or else with plain success. */
void queue_answer(struct queue *queue, const struct memory *buffer, const struct failure *failure);

/* Holds the queue, and reads no request until queue_resume gives the answer. */
struct queue *queue_pause(struct queue *queue);
void queue_resume(struct queue *queue, const struct memory *buffer, const struct failure *failure);

/* Serves one request from each of a few queues. Returns whether there was any to serve. */
bool queues_serve(void);

#endif
