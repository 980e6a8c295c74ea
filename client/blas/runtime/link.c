#include "client/blas/runtime/link.h"

#include <pthread.h>
#include <stdio.h>

#include "client/blas/runtime/settings.h"
#include "proto/arithmetic.h"
#include "proto/clock.h"

enum { SMALLEST_BUFFER = 64 << 10, RESIDENT_PER_STAGING = 4 };

/* The program's BLAS takes over within 2 s of silence. A daemon that has been silent gets only a glance. */
enum { SILENCE_MS = 1500, GLANCE_MS = 25 };

struct link_latest link_latest;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t next_attempt;
static bool was_silent;

static struct state {
    jm_connection *connection;
    jm_inventory *inventory;
    jm_queue *queues[LANES];
    jm_buffer *staging[LANES], *resident;
    bool failed, grew;
} state;

bool link_check(jm_status status) {
    if (status && !state.failed) {
        state.failed = true;
        was_silent = status == JM_PENDING;
        snprintf(link_latest.error, sizeof link_latest.error, "%s", jm_error());
    }
    return !status;
}

bool link_has_failed(void) {
    return state.failed;
}

const jm_device_info *link_device(void) {
    return jm_inventory_device(state.inventory, 0);
}

static bool connect_within(int silence_ms) {
    return link_check(jm_connect_bounded(NULL, silence_ms, &state.connection)) &&
           link_check(jm_query(state.connection, "auto", &state.inventory));
}

/* The staging goes too, since a daemon that wakes may still write it. */
static void hang_up(void) {
    jm_inventory_free(state.inventory);
    jm_disconnect(state.connection);
    state = (struct state){0};
}

static void connect_to_daemon(void) {
    if (was_silent) {
        if (!connect_within(GLANCE_MS) || !link_queue(0)) /* the worker may be the one that has stopped */
            return;
        hang_up();
        was_silent = false;
    }
    if (connect_within(SILENCE_MS))
        snprintf(link_latest.device, sizeof link_latest.device, "%s", link_device()->name);
}

bool link_acquire(void) {
    pthread_mutex_lock(&lock);
    if (!state.connection && now_ns() >= next_attempt)
        connect_to_daemon();
    if (state.connection && !state.failed)
        return true;
    link_release();
    return false;
}

bool link_release(void) {
    bool was_ready = !state.grew;
    state.grew = false;
    if (state.failed) {
        hang_up();
        next_attempt = now_ns() + SECOND;
    }
    pthread_mutex_unlock(&lock);
    return was_ready;
}

jm_queue *link_queue(int lane) {
    if (!state.failed && !state.queues[lane]) {
        state.grew = true;
        link_check(jm_queue_open(state.connection, link_device()->name, &state.queues[lane]));
    }
    return state.failed ? NULL : state.queues[lane];
}

int64_t link_staging_limit(void) {
    return settings.staging_bytes / LANES;
}

int64_t link_resident_limit(void) {
    return settings.staging_bytes * RESIDENT_PER_STAGING;
}

/* Frees a buffer that is too small, and returns the size for its successor; 0 if none is needed. */
static uint64_t outgrow(jm_buffer **buffer, int64_t bytes, int64_t limit) {
    if (state.failed || (*buffer && jm_buffer_size(*buffer) >= (uint64_t)bytes))
        return 0;
    jm_buffer_free(*buffer);
    *buffer = NULL;
    state.grew = true;
    int64_t size = SMALLEST_BUFFER;
    while (size < bytes)
        size *= 2;
    return (uint64_t)MIN(size, limit);
}

jm_buffer *link_staging(int lane, int64_t bytes) {
    uint64_t size = outgrow(&state.staging[lane], bytes, link_staging_limit());
    if (size)
        link_check(jm_buffer_host(state.connection, size, &state.staging[lane]));
    return link_queue(lane) ? state.staging[lane] : NULL;
}

jm_buffer *link_resident(int64_t bytes) {
    jm_queue *queue = link_queue(0);
    uint64_t size = outgrow(&state.resident, bytes, link_resident_limit());
    if (size)
        link_check(jm_buffer_device(queue, size, &state.resident));
    return state.failed ? NULL : state.resident;
}

void link_forget(void) {
    pthread_mutex_init(&lock, NULL);
    state = (struct state){0};
    link_latest = (struct link_latest){0};
}
