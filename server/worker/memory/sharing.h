/* Device buffers shared by descriptor. The descriptor is a pipe's read end: holding it is the right to import
 * the buffer, and the worker's write end tells when its last holder has closed it. */
#pragma once

#include "server/worker/memory/buffer.h"

/* Freezes the buffer. Takes the descriptor if it succeeds. */
jm_status sharing_offer(struct buffers *buffers, struct client *client, uint32_t id, int write_end,
                        struct failure *failure);

jm_status sharing_import(struct buffers *buffers, struct client *client, uint32_t id, int read_end,
                         struct failure *failure);

void sharing_end_all(struct buffers *buffers);
