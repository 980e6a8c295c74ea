/* A handler returns JM_OK for a plain reply, an error for an error reply, or JM_PENDING if it sees to the
 * reply itself. */
#include "server/worker/ipc/requests.h"

#include "server/discard.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/memory/sharing.h"
#include "server/worker/schedule/run.h"

static void send_accepted(struct queue *queue, const struct plan *plan, const char *reason, bool kept) {
    Jm__Accepted accepted = JM__ACCEPTED__INIT;
    SET_FIELD(accepted, ticket, queue->last_ticket);
    accepted.kernel = (char *)(plan->kernel ? plan->kernel->name : "none");
    accepted.reason = (char *)reason;
    SET_FIELD(accepted, kept, kept);
    SET_FIELD(accepted, written, 0);
    for (int i = 0; i < plan->description->operand_count; i++)
        accepted.written |= (uint32_t)plan->description->operands[i].written << i;
    Jm__Reply reply = JM__REPLY__INIT;
    reply.body_case = JM__REPLY__BODY_ACCEPTED;
    reply.accepted = &accepted;
    queue_send(queue, &reply);
}

static jm_status submit(struct queue *queue, const Jm__Submit *request, struct failure *failure) {
    if (queue->run_count >= QUEUE_DEPTH)
        return FAIL(failure, JM_ERROR_BUSY, "the queue already has %d unfinished jobs", QUEUE_DEPTH);
    if (request->plan >= MAX_PLANS)
        return FAIL(failure, JM_ERROR_INVALID, "plan %u is outside 0 to %d", request->plan, MAX_PLANS - 1);
    struct binding binding;
    jm_status status = account_check(queue->client, RESOURCE_JOBS, 1, failure);
    if (status || (status = binding_read(request->job, &binding, failure)))
        return status;
    binding_look_up(&binding, (int)request->job->n_operands, queue->client);
    struct plan *plan;
    char reason[REASON_TEXT];
    if ((status = plan_create(queue, request->job, &binding, reason, &plan, failure)))
        return status;
    uint64_t failures_seen = request->has_failures_seen ? request->failures_seen : UINT64_MAX;
    status = run_add(queue, plan, &binding, failures_seen, failure);
    if (!status)
        send_accepted(queue, plan, reason, request->has_plan && plan_keep(plan, request->plan, request->job));
    plan_release(plan);
    return status ? status : JM_PENDING;
}

static jm_status import_buffer(struct queue *queue, uint32_t id, int read_end, struct failure *failure) {
    jm_status status = sharing_import(queue->client, id, read_end, failure);
    if (status)
        return status;
    queue_answer(queue, &buffer_find(queue->client, id)->memory, NULL);
    return JM_PENDING;
}

static jm_status watch(struct queue *queue, int socket, struct failure *failure) {
    if (queue->watcher >= 0 || !is_unix_stream(socket))
        return FAIL(failure, JM_ERROR_INVALID, "a queue takes one watcher, which is a Unix stream socket");
    queue->watcher = socket;
    return JM_OK;
}

static bool takes_descriptor(Jm__Request__BodyCase body) {
    return body == JM__REQUEST__BODY_MAP_BUFFER || body == JM__REQUEST__BODY_SHARE_BUFFER ||
           body == JM__REQUEST__BODY_IMPORT_BUFFER || body == JM__REQUEST__BODY_ATTACH_RING ||
           body == JM__REQUEST__BODY_WATCH;
}

/* A handler that keeps the descriptor sets it to -1. */
static jm_status handle(struct queue *queue, const Jm__Request *request, int *descriptor,
                        struct failure *failure) {
    jm_status status;
    switch (request->body_case) {
    case JM__REQUEST__BODY_SUBMIT:
        return submit(queue, request->submit, failure);
    case JM__REQUEST__BODY_PING:
        return JM_OK;
    case JM__REQUEST__BODY_CANCEL:
        return run_cancel(queue, request->cancel->ticket, failure);
    case JM__REQUEST__BODY_ALLOCATE_BUFFER:
        return buffer_allocate(queue, request->allocate_buffer->id, request->allocate_buffer->size, failure);
    case JM__REQUEST__BODY_MAP_BUFFER:
        status = buffer_map(queue, request->map_buffer->id, *descriptor, failure);
        *descriptor = status == JM_PENDING ? -1 : *descriptor;
        return status;
    case JM__REQUEST__BODY_FREE_BUFFER:
        return buffer_free(queue, request->free_buffer->id, failure);
    case JM__REQUEST__BODY_SHARE_BUFFER:
        status = sharing_offer(queue->client, request->share_buffer->id, *descriptor, failure);
        *descriptor = status ? *descriptor : -1;
        return status;
    case JM__REQUEST__BODY_IMPORT_BUFFER:
        return import_buffer(queue, request->import_buffer->id, *descriptor, failure);
    case JM__REQUEST__BODY_ATTACH_RING:
        return ring_server_attach(queue, *descriptor, failure);
    case JM__REQUEST__BODY_WATCH:
        status = watch(queue, *descriptor, failure);
        *descriptor = status ? *descriptor : -1;
        return status;
    default:
        return FAIL(failure, JM_ERROR_PROTOCOL, "that request is not one for a queue's socket");
    }
}

/* Starts a refusal's sentence with the buffer that it is about. */
static void name_buffer(const Jm__Request *request, struct failure *failure) {
    const ProtobufCMessage *body = request->body_case ? &request->map_buffer->base : NULL;
    if (body && body->descriptor == &jm__buffer_id__descriptor)
        failure_set(failure, failure->code, "buffer %u: %s", request->map_buffer->id, failure->text);
    else if (request->body_case == JM__REQUEST__BODY_ALLOCATE_BUFFER)
        failure_set(failure, failure->code, "buffer %u: %s", request->allocate_buffer->id, failure->text);
}

bool request_is_due(struct queue *queue, const Jm__Request *request) {
    Jm__Request__BodyCase body = request->body_case;
    if (body == JM__REQUEST__BODY_FREE_BUFFER || body == JM__REQUEST__BODY_SHARE_BUFFER)
        return ring_server_catch_up_all(queue->client);
    return body == JM__REQUEST__BODY_WAKE || ring_server_catch_up(queue);
}

void request_serve(struct queue *queue, const Jm__Request *request) {
    if (request->body_case == JM__REQUEST__BODY_WAKE) {
        ring_server_poll(queue);
        return;
    }
    struct failure failure;
    int descriptor = takes_descriptor(request->body_case) ? channel_take_descriptor(&queue->channel) : -1;
    jm_status status = message_check_known(request, &failure);
    if (!status && takes_descriptor(request->body_case) && descriptor < 0)
        status = FAIL(&failure, JM_ERROR_INVALID,
                      "no descriptor came with the request, or the worker has "
                      "run out of descriptors");
    if (!status)
        status = handle(queue, request, &descriptor, &failure);
    discard_descriptor(descriptor);
    if (status == JM_PENDING)
        return;
    if (status)
        name_buffer(request, &failure);
    if (status && status != JM_ERROR_BUSY && request->body_case == JM__REQUEST__BODY_SUBMIT)
        account_job(queue->client, status, 0);
    queue_answer(queue, NULL, status ? &failure : NULL);
}
