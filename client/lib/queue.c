/* Opening, watching and closing queues. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/lib/graph.h"

static jm_status attach_ring(jm_queue *queue, const char *device) {
    struct descriptor memfd = {0};
    jm_status status = memfd_make("jm-ring", sizeof *queue->ring, &memfd);
    if (!status)
        status = memfd_map(memfd.number, sizeof *queue->ring, false, (void **)&queue->ring);
    if (!status)
        status = rpc_ask(&queue->rpc, JM__REQUEST__BODY_ATTACH_RING, memfd.number, thread_failure());
    descriptor_close(memfd);
    return worker_result(status, &queue->rpc, device);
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
    list_init(&queue->graphs);
    pthread_mutex_init(&queue->lock, NULL);
    lock_handles();
    list_append(&connection->queues, &queue->link);
    unlock_handles();

    /* The link comes after the queue's socket, so it cannot be of an earlier worker than the queue's. */
    char name[DEVICE_NAME_TEXT];
    if ((status = worker_connect(connection, device, &queue->rpc, name)) ||
        (status = device_link_for(connection, name, &queue->device)) || (status = attach_ring(queue, name)))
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
            rpc_break(&queue->rpc);
        if (status != JM_PENDING)
            status = completion_await(queue, ticket, FOREVER);
    }
    *thread_failure() = earlier;
}

void jm_queue_close(jm_queue *queue) {
    if (!queue)
        return;
    if (queue->ring)
        cancel_unfinished(queue);
    graphs_close(queue);
    if (queue->ring)
        munmap(queue->ring, sizeof *queue->ring);
    lock_handles();
    list_remove(&queue->link);
    unlock_handles();
    /* In a child, a thread of the parent may have been halfway through changing these. */
    if (!queue->connection->is_inherited) {
        rpc_close(&queue->rpc);
        descriptor_close(queue->watcher);
        completions_free(queue);
        plan_cache_free(queue->plans);
    }
    free(queue);
}

const char *jm_queue_device(const jm_queue *queue) {
    return queue ? queue->device->name : "";
}

jm_status jm_queue_keep_going(jm_queue *queue) {
    jm_status status = CHECK_HANDLE(queue);
    if (status)
        return status;
    pthread_mutex_lock(&queue->lock);
    queue->failures_seen = UINT64_MAX;
    pthread_mutex_unlock(&queue->lock);
    return JM_OK;
}

static jm_status add_watcher(jm_queue *queue) {
    struct descriptor pair[2];
    jm_status status = queue_settle(queue, thread_failure());
    if (status)
        return status;
    if (!descriptor_socket_pair(pair))
        return FAIL_ERRNO(thread_failure(), "making the queue's descriptor");
    status = rpc_ask(&queue->rpc, JM__REQUEST__BODY_WATCH, pair[1].number, thread_failure());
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
        status = worker_result(add_watcher(queue), &queue->rpc, queue->device->name);
    else if (!descriptor_is_ours(queue->watcher))
        status = REFUSE("the program has closed the queue's descriptor");
    pthread_mutex_unlock(&queue->lock);
    *descriptor = status ? -1 : queue->watcher.number;
    return status;
}
