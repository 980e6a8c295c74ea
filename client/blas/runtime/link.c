#include "client/blas/runtime/link.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/blas/runtime/settings.h"
#include "proto/arithmetic.h"
#include "proto/clock.h"

enum { SMALLEST_BUFFER = 64 << 10, RESIDENT_PER_STAGING = 4 };

/* The program's BLAS takes over within 2 s of silence. A daemon that has been silent gets only a glance. */
enum { SILENCE_MS = 1500, GLANCE_MS = 25 };

struct link {
    struct link *next; /* among the idle */
    uint64_t failures_before;
    jm_status status;
    bool is_full;
    struct {
        jm_connection *connection;
        jm_inventory *inventory;
        jm_queue *queues[LANES];
        jm_buffer *staging[STAGING_COUNT], *resident[RESIDENT_COUNT], *solver_buffer;
        enum { SOLVER_UNKNOWN, SOLVER_WORKS, SOLVER_MISSING } solver;
    } open;
};

/* The lock is never held while the daemon or the program's library is called. */
static struct pool {
    pthread_mutex_t lock;
    struct link *idle;
    uint64_t failures, next_attempt;
    bool was_silent;
    struct link_latest latest;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local struct link *held;

struct link_latest link_latest(void) {
    pthread_mutex_lock(&pool.lock);
    struct link_latest latest = pool.latest;
    pthread_mutex_unlock(&pool.lock);
    return latest;
}

bool link_check(jm_status status) {
    if (status && !held->status) {
        held->status = status;
        pthread_mutex_lock(&pool.lock);
        snprintf(pool.latest.error, sizeof pool.latest.error, "%s", jm_error());
        pthread_mutex_unlock(&pool.lock);
    }
    return !status;
}

bool link_has_failed(void) {
    return held->status;
}

bool link_is_full(void) {
    return held->is_full;
}

const jm_device_info *link_device(void) {
    return jm_inventory_device(held->open.inventory, 0);
}

/* Connecting */

static bool connect_within(int silence_ms) {
    return link_check(jm_connect_bounded(NULL, silence_ms, &held->open.connection)) &&
           link_check(jm_query(held->open.connection, "auto", &held->open.inventory));
}

/* The staging goes too, since a daemon that wakes may still write it. */
static void hang_up(void) {
    jm_inventory_free(held->open.inventory);
    jm_disconnect(held->open.connection);
    held->open = (struct link){0}.open;
}

static void connect_to_daemon(bool was_silent) {
    /* The worker may be the one that has stopped. */
    if (was_silent && (!connect_within(GLANCE_MS) || !link_queue(0)))
        return;
    hang_up();
    if (!connect_within(SILENCE_MS))
        return;
    pthread_mutex_lock(&pool.lock);
    pool.was_silent = false;
    snprintf(pool.latest.device, sizeof pool.latest.device, "%s", link_device()->name);
    pthread_mutex_unlock(&pool.lock);
}

bool link_acquire(void) {
    pthread_mutex_lock(&pool.lock);
    uint64_t failures = pool.failures;
    bool may_try = now_ns() >= pool.next_attempt, was_silent = pool.was_silent;
    /* Hanging up an old link on a silent daemon would take long. */
    held = may_try && !was_silent ? pool.idle : NULL;
    if (held)
        pool.idle = held->next;
    pthread_mutex_unlock(&pool.lock);
    if (!may_try || (!held && !(held = calloc(1, sizeof *held))))
        return false;
    /* What has broken another link has probably broken this one. */
    if (!held->open.connection || held->failures_before != failures)
        connect_to_daemon(was_silent);
    held->failures_before = failures;
    if (!held->status)
        return true;
    link_release();
    return false;
}

static void trim(int64_t room) {
    if (held->open.solver_buffer &&
        jm_buffer_size(held->open.solver_buffer) > (uint64_t)settings.staging_bytes) {
        jm_buffer_free(held->open.solver_buffer);
        held->open.solver_buffer = NULL;
    }
    for (int i = 0; i < RESIDENT_COUNT; i++) {
        if (link_resident_size(i) <= room) {
            room -= link_resident_size(i);
        } else {
            jm_buffer_free(held->open.resident[i]);
            held->open.resident[i] = NULL;
        }
    }
}

void link_release(void) {
    bool is_broken = held->status && !held->is_full;
    if (is_broken)
        hang_up();
    else
        trim(held->is_full ? 0 : link_resident_limit());
    pthread_mutex_lock(&pool.lock);
    if (is_broken) {
        pool.failures++;
        pool.next_attempt = now_ns() + SECOND;
        pool.was_silent = held->status == JM_PENDING;
        free(held);
    } else {
        held->status = JM_OK;
        held->is_full = false;
        held->next = pool.idle;
        pool.idle = held;
    }
    pthread_mutex_unlock(&pool.lock);
    held = NULL;
}

void link_forget(void) {
    pool = (struct pool){
        .lock = PTHREAD_MUTEX_INITIALIZER, .next_attempt = pool.next_attempt, .was_silent = pool.was_silent};
}

/* Queues and buffers */

jm_queue *link_queue(int lane) {
    jm_queue **queue = &held->open.queues[lane];
    if (!held->status && !*queue)
        link_check(jm_queue_open(held->open.connection, link_device()->name, queue));
    return held->status ? NULL : *queue;
}

int64_t link_staging_limit(void) {
    return settings.staging_bytes / LANES;
}

int64_t link_resident_limit(void) {
    return settings.staging_bytes * RESIDENT_PER_STAGING;
}

/* Frees a buffer that is too small, and returns the size for its successor; 0 if none is needed. That has
 * room to spare, up to `limit`. */
static uint64_t outgrow(jm_buffer **buffer, int64_t bytes, int64_t limit) {
    if (held->status || (*buffer && jm_buffer_size(*buffer) >= (uint64_t)bytes))
        return 0;
    jm_buffer_free(*buffer);
    *buffer = NULL;
    int64_t size = SMALLEST_BUFFER;
    while (size < bytes)
        size *= 2;
    return (uint64_t)MAX(bytes, MIN(size, limit));
}

static jm_buffer *host_buffer(jm_buffer **buffer, int64_t bytes, int64_t limit) {
    uint64_t size = outgrow(buffer, bytes, limit);
    if (size)
        link_check(jm_buffer_host(held->open.connection, size, buffer));
    return held->status ? NULL : *buffer;
}

jm_buffer *link_staging(int index, int64_t bytes) {
    return host_buffer(&held->open.staging[index], bytes, link_staging_limit());
}

jm_buffer *link_solver_buffer(int64_t bytes) {
    return host_buffer(&held->open.solver_buffer, bytes, settings.staging_bytes);
}

jm_buffer *link_resident(int index, int64_t bytes) {
    jm_queue *queue = link_queue(0);
    jm_buffer **buffer = &held->open.resident[index];
    uint64_t size = outgrow(buffer, bytes, link_resident_limit());
    if (size && !link_check(jm_buffer_device(queue, size, buffer)))
        held->is_full = held->status == JM_ERROR_NO_MEMORY || held->status == JM_ERROR_LIMIT;
    return held->status ? NULL : *buffer;
}

int64_t link_resident_size(int index) {
    return held->open.resident[index] ? (int64_t)jm_buffer_size(held->open.resident[index]) : 0;
}

/* The solver */

jm_status link_decompose(const jm_decomposition *decomposition) {
    jm_queue *queue = link_queue(0);
    if (queue && !link_check(jm_decompose(queue, decomposition))) {
        /* Trying to start one at every call could take longer than the calls. */
        bool cannot_start = held->open.solver == SOLVER_UNKNOWN &&
                            (held->status == JM_ERROR_NO_MEMORY || held->status == JM_ERROR_DEVICE_LOST);
        if (cannot_start || held->status == JM_ERROR_UNSUPPORTED || held->status == JM_ERROR_SYSTEM)
            held->open.solver = SOLVER_MISSING;
        held->is_full = held->open.solver == SOLVER_MISSING || held->status == JM_ERROR_INVALID ||
                        held->status == JM_ERROR_NO_MEMORY || held->status == JM_ERROR_LIMIT;
    }
    return held->status;
}

bool link_has_solver(void) {
    if (held->open.solver == SOLVER_UNKNOWN &&
        !link_decompose(
            &(jm_decomposition){sizeof(jm_decomposition), .type = JM_F64, .buffer = link_solver_buffer(1)}))
        held->open.solver = SOLVER_WORKS;
    return held->open.solver != SOLVER_MISSING;
}
