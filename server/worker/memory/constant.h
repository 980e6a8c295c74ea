/* Constants: read-only device buffers, of which a user has one for any given bytes.
 *
 * The bytes come in parts, so that no process needs a second whole copy. The client's hash only picks a
 * candidate: each part is compared with what that holds, or fills it further. So processes that bring the
 * same bytes at once fill one buffer together, and none waits for another that has stopped. */
#pragma once

#include "proto/jm.pb-c.h"
#include "server/worker/memory/buffer.h"

/* One socket's constant on its way in. Zeroed at first. */
struct upload {
    struct buffer *candidate; /* its first `offset` bytes are the client's */
    uint64_t offset;
    uint64_t last_tried; /* the version of the latest candidate: versions rise along the user's list */
    uint32_t id;         /* 0 between constants */
    uint64_t size, hash;

    /* While it takes a part. */
    struct link link; /* among its user's uploads, of which only the first is at work */
    struct buffers *buffers;
    struct client *client;
    int memfd;
    uint64_t part_bytes;
    bool differs;
    struct background_work work;
    struct buffer_waiter allocation, *waiter;
    struct failure failure;
};

/* Takes the memfd unless it fails. The waiter gets the buffer once that is whole; with neither buffer nor
 * failure, the client must next send the part at upload->offset. */
jm_status upload_part(struct upload *upload, struct buffers *buffers, struct client *client,
                      const Jm__ConstantPart *part, int memfd, struct buffer_waiter *waiter,
                      struct failure *failure);

/* Gives up an unfinished constant. Not while it takes a part. */
void upload_abandon(struct upload *upload);
