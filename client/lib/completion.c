/* Learning how a queue's jobs ended. */
#include <immintrin.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "client/lib/plan_cache.h"

/* A client that spins beside the CPU worker takes a core from the very job that it awaits. */
#define CPU_PATIENCE_NS (50 * MICROSECOND)
#define GPU_PATIENCE_NS (2 * MILLISECOND)
#define YIELD_AFTER_NS (25 * MICROSECOND)
#define NAP_NS (5 * MICROSECOND)

enum { MAX_OLD_FAILURES = 1024 };

/* A run of tickets that failed alike. */
struct old_failure {
    struct link link; /* newest first */
    jm_ticket first, last;
    jm_status status;
    char cause[];
};

/* Waits without asking the worker for a wake-up, for as long as the job is likely to end soon. */
static bool wait_briefly(jm_queue *queue, jm_ticket ticket, uint64_t start, uint64_t timeout_ns) {
    uint32_t manner = atomic_load_explicit(&queue->ring->manner, memory_order_relaxed);
    bool is_cpu = strncmp(queue->device->name, "cpu", 3) == 0;
    uint64_t patience = is_cpu && manner != WAIT_NAPPING ? CPU_PATIENCE_NS : GPU_PATIENCE_NS;
    if (manner == WAIT_ASLEEP || queue->expected_ns > patience)
        return false;
    for (uint64_t waited = 0; waited < patience && waited < timeout_ns; waited = now_ns() - start) {
        if (manner == WAIT_NAPPING)
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
        else if (waited > YIELD_AFTER_NS)
            sched_yield();
        else
            _mm_pause();
        if (ring_is_complete(queue->ring, ticket))
            return true;
    }
    return false;
}

/* Whether the worker has let go of the queue, and so of its operands. */
static bool is_abandoned(const jm_queue *queue) {
    if (!rpc_was_taken(&queue->rpc))
        return rpc_has_hung_up(&queue->rpc);
    return queue->ring->is_closed ||
           !session_may_have_worker(&queue->connection->session, queue->ring->worker);
}

/* Whether a wait should give up on a worker that it last heard at *heard. */
static bool is_silent(jm_queue *queue, uint64_t left_ns, uint64_t *heard) {
    uint64_t silence_ns = queue->rpc.patience->silence_ns;
    if (left_ns <= silence_ns && !queue->is_unsettled)
        return false;
    jm_status status = queue_ping(queue);
    if (!status)
        *heard = now_ns();
    return status == JM_PENDING || now_ns() - *heard >= silence_ns;
}

jm_status completion_await(jm_queue *queue, jm_ticket ticket, uint64_t timeout_ns) {
    if (ring_is_complete(queue->ring, ticket))
        return JM_OK;
    uint64_t start = now_ns(), heard = start;
    if (!queue->is_lost && wait_briefly(queue, ticket, start, timeout_ns))
        return JM_OK;
    for (uint64_t waited = now_ns() - start;;) {
        uint64_t left = waited < timeout_ns ? timeout_ns - waited : 0;
        /* A dead worker wakes nobody. */
        if (left && !queue->is_lost)
            ring_sleep(queue->ring, ticket, MIN(left, PING_NS));
        if (!ring_is_complete(queue->ring, ticket) && !queue->is_lost && is_abandoned(queue))
            queue->is_lost = true;
        if (ring_is_complete(queue->ring, ticket))
            return JM_OK;
        if (queue->is_lost)
            return fail_device_lost(queue->device->name);
        if (is_silent(queue, left, &heard))
            return fail_silent(thread_failure());
        if ((waited = now_ns() - start) >= timeout_ns)
            return FAIL(thread_failure(), JM_PENDING, "job %" PRIu64 " has not ended yet", ticket);
    }
}

/* Tiny jobs first get time for several to end: watching a completion slows the worker that writes it. */
jm_status completion_await_room(jm_queue *queue, jm_ticket ticket) {
    bool is_tiny = queue->expected_ns < MICROSECOND &&
                   atomic_load_explicit(&queue->ring->manner, memory_order_relaxed) == WAIT_SPINNING;
    for (uint64_t start = now_ns(); is_tiny && now_ns() - start < NAP_NS;)
        _mm_pause();
    return completion_await(queue, ticket - QUEUE_DEPTH, FOREVER);
}

/* Learns from a job that has ended and still has its place in the ring. */
static jm_status note_outcome(jm_queue *queue, jm_ticket ticket) {
    const struct ring_completion *completion = &queue->ring->completions[ticket % QUEUE_DEPTH];
    struct cached_plan *plan = queue->recent_plans[ticket % QUEUE_DEPTH];
    jm_status status = (jm_status)completion->status;
    if (status == JM_OK)
        plan->took_ns = completion->copy_ns + completion->compute_ns;
    else if (status != JM_ERROR_CANCELLED && status != JM_ERROR_ABORTED)
        plan->is_usable = false; /* its compile may be what failed, and may succeed next time */
    return plan->refusal ? plan->refusal : status;
}

static const char *cause_of(const jm_queue *queue, jm_ticket ticket) {
    const struct cached_plan *plan = queue->recent_plans[ticket % QUEUE_DEPTH];
    return plan->refusal ? plan->reason : queue->ring->causes[ticket % QUEUE_DEPTH];
}

static void forget_oldest_failure(jm_queue *queue) {
    struct old_failure *oldest = OWNER(queue->old_failures.previous, struct old_failure, link);
    if (!queue->first_forgotten)
        queue->first_forgotten = oldest->first;
    queue->last_forgotten = oldest->last;
    queue->old_failure_count--;
    list_remove(&oldest->link);
    free(oldest);
}

jm_status completion_make_way(jm_queue *queue, jm_ticket ticket) {
    if (ticket <= queue->last_recorded + QUEUE_DEPTH)
        return JM_OK;
    jm_ticket old = ticket - QUEUE_DEPTH;
    jm_status status = note_outcome(queue, old);
    const char *cause = cause_of(queue, old);
    struct old_failure *newest = OWNER(queue->old_failures.next, struct old_failure, link);
    if (status && queue->old_failure_count && newest->last + 1 == old &&
        strncmp(newest->cause, cause, CAUSE_TEXT) == 0) {
        newest->last = old;
    } else if (status) {
        size_t length = strnlen(cause, CAUSE_TEXT);
        struct old_failure *failure = calloc(1, sizeof *failure + length + 1);
        if (!failure)
            return FAIL_NO_MEMORY(thread_failure());
        *failure = (struct old_failure){.first = old, .last = old, .status = status};
        memcpy(failure->cause, cause, length);
        list_insert_after(&queue->old_failures, &failure->link);
        if (++queue->old_failure_count > MAX_OLD_FAILURES)
            forget_oldest_failure(queue);
    }
    queue->last_recorded = old;
    return JM_OK;
}

void completions_free(jm_queue *queue) {
    for (int i = 0; i < QUEUE_DEPTH; i++)
        cached_plan_release(queue->recent_plans[i]);
    FOR_EACH (old_failure, struct old_failure, link, &queue->old_failures)
        free(old_failure);
}

static jm_status outcome_of(jm_queue *queue, jm_ticket ticket) {
    if (ticket > queue->last_recorded) {
        jm_status status = note_outcome(queue, ticket);
        return status ? FAIL(thread_failure(), status, "%.*s", CAUSE_TEXT, cause_of(queue, ticket)) : JM_OK;
    }
    if (queue->first_forgotten <= ticket && ticket <= queue->last_forgotten)
        return FAIL(thread_failure(), JM_ERROR_NOT_FOUND,
                    "job %" PRIu64 " has ended, but how is forgotten: over %d failures have followed", ticket,
                    MAX_OLD_FAILURES);
    FOR_EACH (failure, struct old_failure, link, &queue->old_failures)
        if (failure->first <= ticket)
            return ticket <= failure->last ? FAIL(thread_failure(), failure->status, "%s", failure->cause)
                                           : JM_OK;
    return JM_OK;
}

static void fill_report(const jm_queue *queue, jm_ticket ticket, bool has_ended, jm_report *report) {
    if (ticket <= queue->last_recorded)
        return;
    const struct cached_plan *plan = queue->recent_plans[ticket % QUEUE_DEPTH];
    memcpy(report->kernel, plan->kernel, sizeof report->kernel);
    memcpy(report->reason, plan->reason, sizeof report->reason);
    const struct ring_completion *completion = &queue->ring->completions[ticket % QUEUE_DEPTH];
    if (!has_ended) {
        report->progress = (double)completion->progress / PROGRESS_SCALE;
        return;
    }
    report->queue_seconds = (double)completion->queue_ns / SECOND;
    report->copy_seconds = (double)completion->copy_ns / SECOND;
    report->compute_seconds = (double)completion->compute_ns / SECOND;
    report->merged = completion->merged;
}

static jm_status check_ticket(const jm_queue *queue, jm_ticket ticket) {
    jm_status status = CHECK_HANDLE(queue);
    if (!status && (ticket == 0 || ticket > queue->last_ticket))
        return FAIL(thread_failure(), JM_ERROR_NOT_FOUND, "the queue has no job %" PRIu64, ticket);
    return status;
}

static void clear_watcher(struct descriptor watcher) {
    char bytes[256];
    while (descriptor_is_ours(watcher) &&
           recv(watcher.number, bytes, sizeof bytes, MSG_DONTWAIT) == sizeof bytes)
        continue;
}

jm_status jm_wait(jm_queue *queue, jm_ticket ticket, int timeout_ms, jm_report *report) {
    enum { FIRST_REPORT_BYTES = offsetof(jm_report, reason) + sizeof report->reason };
    jm_status status = check_ticket(queue, ticket);
    if (status)
        return status;
    if (report && report->struct_size < FIRST_REPORT_BYTES)
        return REFUSE("struct_size is %zu: set it to sizeof(jm_report)", report->struct_size);
    if (queue->is_watched)
        clear_watcher(queue->watcher);
    status = completion_await(queue, ticket, timeout_ms < 0 ? FOREVER : timeout_ms * MILLISECOND);
    bool has_ended = status == JM_OK;
    if (!has_ended && !report)
        return status;
    pthread_mutex_lock(&queue->lock);
    if (has_ended && (status = outcome_of(queue, ticket)) && ticket > queue->failures_seen)
        queue->failures_seen = queue->last_ticket;
    if (report) {
        jm_report whole = {.struct_size = report->struct_size, .progress = has_ended};
        fill_report(queue, ticket, has_ended, &whole);
        memcpy(report, &whole, MIN(whole.struct_size, sizeof whole));
    }
    pthread_mutex_unlock(&queue->lock);
    return status;
}

jm_status jm_cancel(jm_queue *queue, jm_ticket ticket) {
    jm_status status = check_ticket(queue, ticket);
    if (status || ring_is_complete(queue->ring, ticket))
        return status;
    Jm__Cancel cancel = JM__CANCEL__INIT;
    SET_FIELD(cancel, ticket, ticket);
    Jm__Request request = REQUEST(CANCEL, cancel, &cancel);
    pthread_mutex_lock(&queue->lock);
    if (!(status = queue_settle(queue, thread_failure())))
        status = rpc_call(&queue->rpc, NULL, &request, -1, JM__REPLY__BODY__NOT_SET, NULL, thread_failure());
    pthread_mutex_unlock(&queue->lock);
    return worker_result(status, &queue->rpc, queue->device->name);
}
