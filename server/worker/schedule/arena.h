/* The buffers in which a queue's passes and graphs keep their temporaries. Its runs take effect in order, so
 * they all share them. They are made when a run first needs them, charged as any buffer is, and given back
 * once idle.
 */
#pragma once

#include "server/worker/plan/plan.h"

/* Zeroed, it is empty. */
struct arena {
    struct buffer *buffers[ARENAS];
    int users;     /* while there are any, it is not idle */
    bool was_used; /* since the last look for idle ones */
    struct link filled;

    /* While a buffer is being made. */
    struct buffer **wanted;
    struct buffer_waiter waiter;
    void (*on_made)(struct arena *arena, const struct failure *failure);
};

/* JM_OK if the buffers are large enough. JM_PENDING if one is now being made: `on_made` follows, and then it
 * can be asked again. Not while `wanted` is set. */
jm_status arena_provide(struct arena *arena, const uint64_t bytes[ARENAS], struct buffers *buffers,
                        struct client *client, struct failure *failure);

/* Not while `wanted` is set. */
void arena_empty(struct arena *arena);
