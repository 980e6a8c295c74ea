#include "server/worker/ipc/queue.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "server/discard.h"
#include "server/log.h"
#include "server/worker/ipc/requests.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/memory/claim.h"
#include "server/worker/plan/plan.h"
#include "server/worker/schedule/run.h"

/* A client that does not read its replies is not heard once this much is waiting for it. */
enum { MAX_UNSENT_BYTES = 64 << 10, REQUESTS_PER_TURN = 4 };

static struct link ready_queues = LIST_OF(ready_queues);

struct queue *queue_hold(struct queue *queue) {
    queue->references++;
    return queue;
}

void queue_release(struct queue *queue) {
    if (--queue->references)
        return;
    if (queue->ring) {
        queue->ring->is_closed = true;
        munmap(queue->ring, sizeof *queue->ring);
        claim_release(queue->ring_claim);
    }
    discard_descriptor(queue->watcher);
    /* Only now, since a hang-up tells the client that its operands are no longer touched. */
    channel_close(&queue->channel);
    account_charge(queue->client, RESOURCE_QUEUES, -1);
    client_release(queue->client);
    free(queue);
}

static void on_closed(uv_handle_t *handle) {
    queue_release(OWNER(handle, struct queue, poll));
}

void queue_close(struct queue *queue) {
    list_remove(&queue->of_client);
    list_remove(&queue->ready);
    message_free(queue->request);
    ring_server_stop(queue);
    runs_cancel_all(queue);
    plans_release_all(queue);
    uv_close((uv_handle_t *)&queue->poll, on_closed);
}

void queue_break(struct queue *queue) {
    queue->is_broken = true;
    list_append(&ready_queues, &queue->ready);
}

static bool may_read(const struct queue *queue) {
    return !queue->is_paused && queue->channel.unsent_bytes < MAX_UNSENT_BYTES;
}

static void on_socket(uv_poll_t *poll, int status, int events);

static void update_polling(struct queue *queue) {
    if (may_read(queue) && channel_has_frame(&queue->channel))
        list_append(&ready_queues, &queue->ready);
    int events = (may_read(queue) ? UV_READABLE : 0) | (queue->channel.unsent_bytes ? UV_WRITABLE : 0);
    if (events != queue->polled_events)
        uv_poll_start(&queue->poll, events, on_socket);
    queue->polled_events = events;
}

static void on_socket(uv_poll_t *poll, int status, int events) {
    struct queue *queue = OWNER(poll, struct queue, poll);
    struct failure failure;
    if (status < 0 || (events & UV_WRITABLE && channel_flush(&queue->channel, &failure) > JM_PENDING))
        queue_break(queue);
    if (events & UV_READABLE)
        list_append(&ready_queues, &queue->ready);
    update_polling(queue);
}

void queue_send(struct queue *queue, const Jm__Reply *reply) {
    struct failure failure;
    if (!queue_is_open(queue))
        return;
    if (!queue->is_broken && channel_send(&queue->channel, reply, -1, &failure))
        queue_break(queue);
    update_polling(queue);
}

void queue_answer(struct queue *queue, const struct memory *buffer, const struct failure *failure) {
    Jm__Reply reply = JM__REPLY__INIT;
    Jm__Error error = JM__ERROR__INIT;
    Jm__Buffer described = JM__BUFFER__INIT;
    if (failure) {
        SET_FIELD(error, code, (Jm__Code)failure->code);
        error.message = (char *)failure->text;
        reply.error = &error;
    } else if (buffer) {
        SET_FIELD(described, size, buffer->size);
        reply.body_case = JM__REPLY__BODY_BUFFER;
        reply.buffer = &described;
    }
    queue_send(queue, &reply);
}

struct queue *queue_pause(struct queue *queue) {
    queue->is_paused = true;
    return queue_hold(queue);
}

void queue_resume(struct queue *queue, const struct memory *buffer, const struct failure *failure) {
    queue->is_paused = false;
    queue_answer(queue, buffer, failure);
    queue_release(queue);
}

static void serve_if_due(struct queue *queue) {
    if (!request_is_due(queue, queue->request)) {
        list_append(&ready_queues, &queue->ready);
        return;
    }
    request_serve(queue, queue->request);
    message_free(queue->request);
    queue->request = NULL;
}

static void serve(struct queue *queue) {
    struct failure failure;
    jm_status status = JM_PENDING;
    if (queue->is_broken)
        status = JM_ERROR_NO_DAEMON;
    else if (may_read(queue) && !queue->request)
        status = channel_receive(&queue->channel, &jm__request__descriptor, &queue->request, &failure);
    if (status <= JM_PENDING && queue->request)
        serve_if_due(queue);
    if (status <= JM_PENDING) {
        update_polling(queue);
        return;
    }
    if (status != JM_ERROR_NO_DAEMON) {
        log_line(LOG_WARNING, "closed a queue of user %u: %s", queue->client->user->uid, failure.text);
        queue_answer(queue, NULL, &failure);
    }
    queue_close(queue);
}

bool queues_serve(void) {
    int served = 0;
    for (struct link *link; served < REQUESTS_PER_TURN && (link = list_pop(&ready_queues)); served++)
        serve(OWNER(link, struct queue, ready));
    return served > 0;
}

static jm_status create(const Control__Open *identity, const struct channel *channel,
                        struct failure *failure) {
    struct client *client = client_find(identity->connection);
    if (!client && !(client = client_connect(identity)))
        return FAIL_NO_MEMORY(failure);
    if (account_check(client, RESOURCE_QUEUES, 1, failure))
        return JM_ERROR_LIMIT;
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return FAIL_NO_MEMORY(failure);
    int error = uv_poll_init(uv_default_loop(), &queue->poll, channel->socket);
    if (error) {
        free(queue);
        return FAIL(failure, JM_ERROR_SYSTEM, "watching the queue's socket: %s", uv_strerror(error));
    }
    queue->client = client_hold(client);
    queue->references = 1;
    queue->channel = *channel;
    queue->watcher = -1;
    list_init(&queue->runs);
    share_init(&queue->share, &client->user->share);
    list_append(&client->queues, &queue->of_client);
    account_charge(client, RESOURCE_QUEUES, 1);
    update_polling(queue);
    return JM_OK;
}

void queue_open(const Control__Open *identity, int socket) {
    struct channel channel;
    struct failure refusal, unsent;
    channel_open(&channel, socket, MAX_REQUEST_BYTES);
    channel.discard = discard_descriptor;
    if (create(identity, &channel, &refusal) == JM_OK)
        return;
    channel_send_error(&channel, &refusal, &unsent);
    channel_close(&channel);
}
