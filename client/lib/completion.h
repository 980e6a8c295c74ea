/* Learning how a queue's jobs ended. */
#ifndef JM_CLIENT_COMPLETION_H
#define JM_CLIENT_COMPLETION_H

#include "client/lib/handles.h"

/* JM_OK once the job has ended, however it went; otherwise JM_PENDING or JM_ERROR_DEVICE_LOST. */
jm_status completion_await(jm_queue *queue, jm_ticket ticket, uint64_t timeout_ns);

/* Likewise, until a full queue has room for this ticket. */
jm_status completion_await_room(jm_queue *queue, jm_ticket ticket);

/* Saves any failure whose place in the ring this ticket will take. The caller holds the queue's lock. */
jm_status completion_make_way(jm_queue *queue, jm_ticket ticket);

void completions_free(jm_queue *queue);

#endif
