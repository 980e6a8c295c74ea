/* Buffers: their ids within a connection, their memory, and who pays for it. */
#ifndef JM_SERVER_WORKER_MEMORY_BUFFER_H
#define JM_SERVER_WORKER_MEMORY_BUFFER_H

#include "server/worker/backend.h"
#include "server/worker/background.h"
#include "server/worker/memory/claim.h"

struct queue;

struct buffer {
    struct memory memory;
    int references;       /* ids, jobs in flight and shared descriptors */
    int writers;          /* jobs in flight */
    struct client *payer; /* who made it, even after that connection ends */
    struct claim *claim;

    /* While its memory is acquired or released. */
    struct background_work chore;
    struct queue *requester;
    uint32_t id;
    int memfd;
    struct failure *failure;
};

/* A request's handler returns JM_PENDING if it will reply later, through queue_resume. */

/* Takes the memfd, unless it fails. */
jm_status buffer_map(struct queue *queue, uint32_t id, int memfd, struct failure *failure);
jm_status buffer_allocate(struct queue *queue, uint32_t id, uint64_t size, struct failure *failure);
jm_status buffer_free(struct queue *queue, uint32_t id, struct failure *failure);

/* Gives one more id to a buffer. */
jm_status buffer_name(struct client *client, uint32_t id, struct buffer *buffer, struct failure *failure);

static inline struct buffer *buffer_find(const struct client *client, uint32_t id) {
    return id < client->buffer_capacity ? client->buffers[id] : NULL;
}

jm_status buffer_require(const struct client *client, uint32_t id, struct buffer **buffer,
                         struct failure *failure);

void buffer_release(struct buffer *buffer);
void buffers_free_all(struct client *client);

uint64_t memory_next_version(void);

/* Checks a client's memfd, and tells its size, its identity and whether it is sealed against writing. */
jm_status memfd_inspect(int memfd, struct memory *memory, struct failure *failure);

#endif
