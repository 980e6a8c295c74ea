#include "server/worker/schedule/arena.h"

enum { SMALLEST_BYTES = 64 << 10, IDLE_MS = 1000 };

/* The process's one, as its event loop is. */
static struct {
    struct link filled;
    uv_timer_t timer;
} sweeper = {.filled = LIST_OF(sweeper.filled)};

void arena_empty(struct arena *arena) {
    for (int i = 0; i < ARENAS; i++) {
        buffer_release(arena->buffers[i]);
        arena->buffers[i] = NULL;
    }
    list_remove(&arena->filled);
}

static void sweep(uv_timer_t *timer) {
    FOR_EACH (arena, struct arena, filled, &sweeper.filled) {
        if (!arena->was_used && !arena->users && !arena->wanted)
            arena_empty(arena);
        arena->was_used = arena->users > 0;
    }
    if (list_is_empty(&sweeper.filled))
        uv_timer_stop(timer);
}

static void watch(struct arena *arena) {
    if (!sweeper.timer.loop)
        uv_timer_init(uv_default_loop(), &sweeper.timer);
    if (list_is_empty(&sweeper.filled))
        uv_timer_start(&sweeper.timer, sweep, IDLE_MS, IDLE_MS);
    list_append(&sweeper.filled, &arena->filled);
    arena->was_used = true;
}

static void name_cause(struct failure *failure) {
    failure_set(failure, failure->code, "the job's temporaries: %s", failure->text);
}

static void on_buffer(struct buffer_waiter *waiter, struct buffer *buffer, const struct failure *failure) {
    struct arena *arena = OWNER(waiter, struct arena, waiter);
    *arena->wanted = buffer;
    arena->wanted = NULL;
    struct failure named;
    if (failure) {
        named = *failure;
        name_cause(&named);
    } else {
        watch(arena);
    }
    arena->on_made(arena, failure ? &named : NULL);
}

jm_status arena_provide(struct arena *arena, const uint64_t bytes[ARENAS], struct buffers *buffers,
                        struct client *client, struct failure *failure) {
    arena->was_used = true;
    for (int i = 0; i < ARENAS; i++) {
        struct buffer **buffer = &arena->buffers[i];
        if (bytes[i] <= (*buffer ? (*buffer)->memory.size : 0))
            continue;
        buffer_release(*buffer);
        *buffer = NULL;
        uint64_t size = SMALLEST_BYTES;
        while (size < MIN(bytes[i], ARENA_BYTES)) /* so that it is seldom replaced */
            size *= 2;
        size = MAX(size, bytes[i]);
        arena->waiter.done = on_buffer;
        jm_status status =
            buffer_create_private(buffers, client, i == DEVICE_ARENA, size, &arena->waiter, failure);
        if (status == JM_PENDING)
            arena->wanted = buffer;
        else
            name_cause(failure);
        return status;
    }
    return JM_OK;
}
