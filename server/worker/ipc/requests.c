/* A handler returns JM_OK for a plain reply, an error for an error reply, or JM_PENDING if it sees to the
 * reply itself. */
#include "server/worker/ipc/requests.h"

#include "server/discard.h"
#include "server/worker/ipc/graphs.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/ipc/solvers.h"
#include "server/worker/memory/sharing.h"
#include "server/worker/schedule/merge/products.h"

static void send_accepted(struct queue *queue, const struct step *step, const char *reason, bool kept) {
    Jm__Accepted accepted = JM__ACCEPTED__INIT;
    SET_FIELD(accepted, ticket, queue->runs.last_ticket);
    accepted.kernel = (char *)(step->kernel ? step->kernel->name : "none");
    accepted.reason = (char *)reason;
    SET_FIELD(accepted, kept, kept);
    SET_FIELD(accepted, written, 0);
    for (int i = 0; i < step->description->operand_count; i++)
        accepted.written |= (uint32_t)step->description->operands[i].written << i;
    queue_reply(queue, &REPLY(ACCEPTED, accepted, &accepted));
}

static void accept_job(struct queue *queue, struct plan *plan, const Jm__Submit *request) {
    merge_examine(plan, request->job, &queue->binding);
    if (plan->attachment)
        merge_enlist(run_queue_last(&queue->runs), &queue->binding);
    send_accepted(queue, plan->steps, queue->planning.reason,
                  request->has_plan && plan_cache_keep(&queue->plans, request->plan, plan, request->job));
}

/* Since the job was read, its buffers may have been freed and other jobs may have taken its room. */
static void on_planned(struct plan_request *planning, const struct failure *refusal) {
    struct queue *queue = OWNER(planning, struct queue, planning);
    struct plan *plan = planning->plan;
    const Jm__Submit *request = queue->request->submit;
    uint64_t failures_seen = request->has_failures_seen ? request->failures_seen : queue->runs.last_ticket;
    binding_look_up(&queue->binding, (int)request->job->n_operands, queue->runs.client);
    queue->runs.runs->now = now_ns();
    struct failure failure;
    if (refusal || queue_check_room(queue, &failure) ||
        run_add(&queue->runs, plan, &queue->binding, failures_seen, &failure))
        queue_refuse_job(queue, refusal ? refusal : &failure);
    else
        accept_job(queue, plan, request);
    plan_release(plan);
}

/* The queue reads nothing more until the job is planned, which keeps its order. */
static jm_status submit(struct queue *queue, const Jm__Submit *request, struct failure *failure) {
    struct client *client = queue->runs.client;
    if (queue_check_room(queue, failure))
        return JM_ERROR_BUSY;
    if (request->plan >= MAX_PLANS)
        return FAIL(failure, JM_ERROR_INVALID, "plan %u is outside 0 to %d", request->plan, MAX_PLANS - 1);
    if (binding_read(request->job, &queue->binding, failure))
        return JM_ERROR_INVALID;
    binding_look_up(&queue->binding, (int)request->job->n_operands, client);
    queue->planning = (struct plan_request){client, request->job, .done = on_planned};
    plan_create(queue->server->planner, &queue->planning, &queue->binding);
    return JM_PENDING;
}

static void on_buffer(struct buffer_waiter *waiter, struct buffer *buffer, const struct failure *failure) {
    queue_answer(OWNER(waiter, struct queue, waiter), buffer, failure);
}

static void on_constant_part(struct buffer_waiter *waiter, struct buffer *buffer,
                             const struct failure *failure) {
    struct queue *queue = OWNER(waiter, struct queue, waiter);
    Jm__Buffer unfinished = JM__BUFFER__INIT;
    SET_FIELD(unfinished, next_part, queue->upload.offset);
    if (buffer || failure)
        queue_answer(queue, buffer, failure);
    else
        queue_reply(queue, &REPLY(BUFFER, buffer, &unfinished));
}

static jm_status free_buffer(struct queue *queue, uint32_t id, struct failure *failure) {
    if (id && id == queue->upload.id) {
        upload_abandon(&queue->upload);
        return JM_OK;
    }
    return buffer_free(queue->runs.client, id, &queue->waiter, failure);
}

static jm_status import_buffer(struct queue *queue, uint32_t id, int read_end, struct failure *failure) {
    jm_status status =
        sharing_import(queue->server->planner->buffers, queue->runs.client, id, read_end, failure);
    if (status)
        return status;
    queue_answer(queue, buffer_find(queue->runs.client, id), NULL);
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
           body == JM__REQUEST__BODY_WATCH || body == JM__REQUEST__BODY_CONSTANT_PART ||
           body == JM__REQUEST__BODY_DEFINE_GRAPH || body == JM__REQUEST__BODY_DECOMPOSE;
}

/* A handler that keeps the descriptor sets it to -1. */
static jm_status handle(struct queue *queue, const Jm__Request *request, int *descriptor,
                        struct failure *failure) {
    struct buffers *buffers = queue->server->planner->buffers;
    struct client *client = queue->runs.client;
    queue->waiter.done = on_buffer;
    jm_status status;
    switch (request->body_case) {
    case JM__REQUEST__BODY_SUBMIT:
        return submit(queue, request->submit, failure);
    case JM__REQUEST__BODY_DEFINE_GRAPH:
        status = graphs_define(queue, request->define_graph, *descriptor, failure);
        *descriptor = status == JM_PENDING ? -1 : *descriptor;
        return status;
    case JM__REQUEST__BODY_RUN_GRAPH:
        return graphs_run(queue, request->run_graph, failure);
    case JM__REQUEST__BODY_REPORT_GRAPH:
        return graphs_report(queue, request->report_graph->id, failure);
    case JM__REQUEST__BODY_FREE_GRAPH:
        return graphs_free(queue, request->free_graph->id, failure);
    case JM__REQUEST__BODY_PING:
        return JM_OK;
    case JM__REQUEST__BODY_CANCEL:
        return run_cancel(&queue->runs, request->cancel->ticket, failure);
    case JM__REQUEST__BODY_ALLOCATE_BUFFER:
        return buffer_create(buffers, client, request->allocate_buffer->id, -1,
                             request->allocate_buffer->size, &queue->waiter, failure);
    case JM__REQUEST__BODY_MAP_BUFFER:
        status =
            buffer_create(buffers, client, request->map_buffer->id, *descriptor, 0, &queue->waiter, failure);
        *descriptor = status == JM_PENDING ? -1 : *descriptor;
        return status;
    case JM__REQUEST__BODY_CONSTANT_PART:
        queue->waiter.done = on_constant_part;
        status = upload_part(&queue->upload, buffers, client, request->constant_part, *descriptor,
                             &queue->waiter, failure);
        *descriptor = status == JM_PENDING ? -1 : *descriptor;
        return status;
    case JM__REQUEST__BODY_DECOMPOSE:
        status = solvers_submit(queue, request->decompose, *descriptor, failure);
        *descriptor = status == JM_PENDING ? -1 : *descriptor;
        return status;
    case JM__REQUEST__BODY_FREE_BUFFER:
        return free_buffer(queue, request->free_buffer->id, failure);
    case JM__REQUEST__BODY_SHARE_BUFFER:
        status = sharing_offer(buffers, client, request->share_buffer->id, *descriptor, failure);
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
    else if (request->body_case == JM__REQUEST__BODY_CONSTANT_PART)
        failure_set(failure, failure->code, "buffer %u: %s", request->constant_part->id, failure->text);
}

static bool is_due(struct queue *queue, const Jm__Request *request) {
    Jm__Request__BodyCase body = request->body_case;
    if (body == JM__REQUEST__BODY_FREE_BUFFER || body == JM__REQUEST__BODY_SHARE_BUFFER)
        return ring_server_catch_up_all(queue->runs.client);
    return ring_server_catch_up(queue);
}

static void carry_out(struct queue *queue, const Jm__Request *request) {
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
    if (status &&
        (request->body_case == JM__REQUEST__BODY_SUBMIT || request->body_case == JM__REQUEST__BODY_RUN_GRAPH))
        queue_refuse_job(queue, &failure);
    else
        queue_answer(queue, NULL, status ? &failure : NULL);
}

bool request_serve(struct queue *queue) {
    if (queue->request->body_case == JM__REQUEST__BODY_WAKE) {
        ring_server_poll(queue);
        message_free(queue->request);
        queue->request = NULL;
    } else if (is_due(queue, queue->request)) {
        queue->is_serving = true;
        queue->runs.references++;
        carry_out(queue, queue->request);
    }
    return queue->is_serving || !queue->request;
}
