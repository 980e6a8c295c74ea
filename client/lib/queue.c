/* Opening and closing queues, and what else passes on their sockets. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/lib/completion.h"
#include "client/lib/plan_cache.h"

static jm_status attach_ring(jm_queue *queue, const char *device) {
    struct descriptor memfd = {0};
    jm_status status = memfd_make("jm-ring", sizeof *queue->ring, &memfd);
    pthread_mutex_lock(&handles_lock);
    if (!status)
        status = memfd_map(memfd.number, sizeof *queue->ring, false, (void **)&queue->ring);
    pthread_mutex_unlock(&handles_lock);
    if (!status)
        status = line_ask(&queue->line, JM__REQUEST__BODY_ATTACH_RING, memfd.number, thread_failure());
    descriptor_close(memfd);
    return worker_result(status, &queue->line, device);
}

jm_status jm_queue_open(jm_connection *connection, const char *device, jm_queue **opened) {
    if (!opened)
        return REFUSE("jm_queue_open has no place to put the queue");
    *opened = NULL;
    jm_status status = connection_check(connection, "connection");
    if (status)
        return status;
    jm_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return FAIL_NO_MEMORY(thread_failure());
    queue->connection = connection;
    list_init(&queue->old_failures);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_mutex_lock(&handles_lock);
    list_append(&connection->queues, &queue->link);
    pthread_mutex_unlock(&handles_lock);

    /* The station comes after the queue's socket, so it cannot be of an earlier worker than the queue's. */
    char name[DEVICE_NAME_TEXT];
    if ((status = connection_open_queue(connection, device, &queue->line, name)) ||
        (status = station_for(connection, name, &queue->station)) || (status = attach_ring(queue, name)))
        jm_queue_close(queue);
    else
        *opened = queue;
    return status;
}

static void cancel_unfinished(jm_queue *queue) {
    /* Cleaning up after a failure must not replace that failure's sentence. */
    struct failure earlier = *thread_failure();
    jm_ticket last = queue->last_ticket;
    jm_status status = JM_OK;
    for (jm_ticket ticket = last > QUEUE_DEPTH ? last - QUEUE_DEPTH + 1 : 1; ticket <= last && !status;
         ticket++) {
        status = jm_cancel(queue, ticket);
        if (status > JM_PENDING) /* a hang-up cancels too, and needs no memory */
            line_break(&queue->line);
        if (status != JM_PENDING)
            status = completion_await(queue, ticket, FOREVER);
    }
    *thread_failure() = earlier;
}

void jm_queue_close(jm_queue *queue) {
    if (!queue)
        return;
    if (queue->ring) {
        cancel_unfinished(queue);
        munmap(queue->ring, sizeof *queue->ring);
    }
    pthread_mutex_lock(&handles_lock);
    list_remove(&queue->link);
    pthread_mutex_unlock(&handles_lock);
    /* In a child, a thread of the parent may have been halfway through changing these. */
    if (!queue->connection->is_inherited) {
        line_close(&queue->line);
        descriptor_close(queue->watcher);
        completions_free(queue);
        plan_cache_free(queue->plans);
    }
    free(queue);
}

const char *jm_queue_device(const jm_queue *queue) {
    return queue ? queue->station->device : "";
}

/* The worker knows no such plan, so it fails the job and spends the ticket. */
static void spend_last_ticket(jm_queue *queue, const struct failure *refusal) {
    jm_ticket ticket = queue->last_ticket;
    struct cached_plan *plan = queue->recent_plans[ticket % QUEUE_DEPTH];
    plan->refusal = refusal->code;
    snprintf(plan->reason, sizeof plan->reason, "%.*s", (int)sizeof plan->reason - 1, refusal->text);
    queue->ring->entries[ticket % QUEUE_DEPTH].plan = MAX_PLANS;
    if (ring_publish(queue->ring, ticket))
        queue_wake_worker(queue);
}

jm_status queue_settle(jm_queue *queue, struct failure *failure) {
    if (!queue->is_unsettled)
        return line_settle(&queue->line, NULL, failure);
    struct failure answer;
    jm_status status = line_await(&queue->line, NULL, JM__REPLY__BODY_ACCEPTED, NULL, &answer);
    if (status == JM_PENDING || (status && queue->line.is_broken))
        return FAIL(failure, status, "%s", answer.text);
    if (status)
        spend_last_ticket(queue, &answer);
    queue->is_unsettled = false;
    return JM_OK;
}

jm_status queue_ping(jm_queue *queue) {
    struct failure failure;
    pthread_mutex_lock(&queue->lock);
    jm_status status = queue_settle(queue, &failure);
    if (!status)
        status = line_ping(&queue->line, &failure);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void queue_wake_worker(jm_queue *queue) {
    Jm__Request request = empty_request(JM__REQUEST__BODY_WAKE);
    struct failure failure;
    /* The job is already in the ring, so hang up rather than leave it there unseen; its wait then fails. */
    if (line_post(&queue->line, &request, -1, &failure) || line_settle(&queue->line, NULL, &failure))
        line_break(&queue->line);
}

static jm_status add_watcher(jm_queue *queue) {
    struct descriptor pair[2];
    jm_status status = queue_settle(queue, thread_failure());
    if (status)
        return status;
    if (!descriptor_socket_pair(pair))
        return FAIL_ERRNO(thread_failure(), "making the queue's descriptor");
    status = line_ask(&queue->line, JM__REQUEST__BODY_WATCH, pair[1].number, thread_failure());
    /* For the jobs that ended before anyone watched. */
    if (queue->last_ticket && ring_is_complete(queue->ring, 1) && descriptor_is_ours(pair[1]))
        send(pair[1].number, "", 1, MSG_NOSIGNAL);
    descriptor_close(pair[1]);
    if (status > JM_PENDING) {
        descriptor_close(pair[0]);
        return status;
    }
    /* A silent worker will take it when it goes on. */
    queue->watcher = pair[0];
    queue->is_watched = true;
    return JM_OK;
}

jm_status jm_queue_descriptor(jm_queue *queue, int *descriptor) {
    jm_status status = CHECK_HANDLE(queue);
    if (status)
        return status;
    if (!descriptor)
        return REFUSE("jm_queue_descriptor has no place to put the descriptor");
    pthread_mutex_lock(&queue->lock);
    if (!queue->is_watched)
        status = worker_result(add_watcher(queue), &queue->line, queue->station->device);
    else if (!descriptor_is_ours(queue->watcher))
        status = REFUSE("the program has closed the queue's descriptor");
    pthread_mutex_unlock(&queue->lock);
    *descriptor = status ? -1 : queue->watcher.number;
    return status;
}
