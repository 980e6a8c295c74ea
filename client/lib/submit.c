/* Submitting a job: through the ring if the worker has its plan, and otherwise by the socket. */
#include <stdio.h>
#include <string.h>

#include "client/lib/plan_cache.h"

/* The worker validates a job. These checks only make it safe to read, and small enough to send. */

static jm_status check_name(const char *name, const char *what, size_t index) {
    if (!name)
        return REFUSE("%s number %zu has no name", what, index + 1);
    if (strnlen(name, MAX_NAME_BYTES + 1) > MAX_NAME_BYTES)
        return REFUSE("the name of %s number %zu is longer than %d bytes", what, index + 1, MAX_NAME_BYTES);
    return JM_OK;
}

static jm_status check_operand(jm_queue *queue, const jm_operand *operand) {
    const jm_tensor *tensor = &operand->tensor;
    if (!tensor->buffer)
        return REFUSE("operand '%s' has no buffer", operand->name);
    if (tensor->buffer->connection->is_inherited)
        return connection_check(tensor->buffer->connection, "operand's buffer");
    if (tensor->buffer->connection != queue->connection)
        return REFUSE("operand '%s' has a buffer of another connection", operand->name);
    if (check_type_and_rank(operand->name, tensor->type, tensor->rank))
        return JM_ERROR_INVALID;
    return buffer_introduce(tensor->buffer, operand->name, queue);
}

static jm_status check_job(jm_queue *queue, const jm_job *job) {
    jm_status status = job_check_counts(job, thread_failure());
    for (size_t i = 0; !status && i < job->operand_count; i++)
        if (!(status = check_name(job->operands[i].name, "operand", i)))
            status = check_operand(queue, &job->operands[i]);
    for (size_t i = 0; !status && i < job->scalar_count; i++)
        if (!(status = check_name(job->scalars[i].name, "scalar", i)) &&
            (unsigned)job->scalars[i].value.kind > JM_COMPLEX)
            status = REFUSE("scalar '%s' has no known kind of number", job->scalars[i].name);
    return status;
}

struct job_message {
    Jm__Job job;
    Jm__Operand operands[JOB_OPERANDS], *operand_list[JOB_OPERANDS];
    Jm__Scalar scalars[JM_MAX_SCALARS], *scalar_list[JM_MAX_SCALARS];
    uint32_t tile[3];
};

static Jm__Operand *describe_operand(const jm_operand *operand, Jm__Operand *message) {
    const jm_tensor *tensor = &operand->tensor;
    jm__operand__init(message);
    message->name = (char *)operand->name;
    SET_FIELD(*message, buffer, tensor->buffer->id);
    SET_FIELD(*message, offset, tensor->offset);
    SET_FIELD(*message, type, (Jm__Type)tensor->type);
    SET_FIELD(*message, packing, (Jm__Packing)tensor->packing);
    message->n_sizes = message->n_strides = tensor->rank;
    message->sizes = (int64_t *)tensor->sizes;
    message->strides = (int64_t *)tensor->strides;
    return message;
}

static Jm__Scalar *describe_scalar(const jm_scalar *scalar, Jm__Scalar *message) {
    jm__scalar__init(message);
    message->name = (char *)scalar->name;
    message->value_case = scalar->value.kind == JM_INTEGER    ? JM__SCALAR__VALUE_INTEGER
                          : scalar->value.kind == JM_UNSIGNED ? JM__SCALAR__VALUE_UNSIGNED_INTEGER
                                                              : JM__SCALAR__VALUE_REAL;
    message->unsigned_integer = scalar->value.as.unsigned_integer; /* the bits, whichever the kind */
    if (scalar->value.kind == JM_COMPLEX)
        SET_FIELD(*message, imag, scalar->value.imag);
    return message;
}

static Jm__Job *describe_job(const jm_job *job, struct job_message *message) {
    Jm__Job *described = &message->job;
    jm__job__init(described);
    SET_FIELD(*described, kind, (Jm__Job__Kind)job->kind);
    SET_FIELD(*described, precision, (Jm__Precision)job->precision);
    SET_FIELD(*described, conjugate_a, job->conjugate_a != 0);
    SET_FIELD(*described, conjugate_b, job->conjugate_b != 0);
    described->program = (char *)job->program;
    described->kernel = (char *)job->kernel;
    described->tile =
        memcpy(message->tile, (uint32_t[]){job->tile_m, job->tile_n, job->tile_k}, sizeof message->tile);
    described->n_tile = job->tile_m || job->tile_n || job->tile_k ? 3 : 0;
    described->operands = message->operand_list;
    described->n_operands = job->operand_count;
    for (size_t i = 0; i < job->operand_count; i++)
        message->operand_list[i] = describe_operand(&job->operands[i], &message->operands[i]);
    described->scalars = message->scalar_list;
    described->n_scalars = job->scalar_count;
    for (size_t i = 0; i < job->scalar_count; i++)
        message->scalar_list[i] = describe_scalar(&job->scalars[i], &message->scalars[i]);
    return described;
}

static void note_acceptance(struct cached_plan *plan, const Jm__Accepted *accepted) {
    plan->written = accepted->written;
    plan->is_usable = accepted->kept;
    snprintf(plan->kernel, sizeof plan->kernel, "%s", accepted->kernel ? accepted->kernel : "");
    snprintf(plan->reason, sizeof plan->reason, "%s", accepted->reason ? accepted->reason : "");
}

/* On entry *plan is the cached one that could not be used, or NULL. */
static jm_status submit_by_socket(jm_queue *queue, const jm_job *job, const struct plan_key *key,
                                  struct cached_plan **plan) {
    struct cached_plan *draft = plan_cache_draft(&queue->plans, job, key, *plan);
    if (!draft)
        return FAIL_NO_MEMORY(thread_failure());
    struct job_message message;
    Jm__Submit submit = JM__SUBMIT__INIT;
    submit.job = describe_job(job, &message);
    SET_FIELD(submit, failures_seen, queue->failures_seen);
    SET_FIELD(submit, plan, draft->id);
    Jm__Request request = REQUEST(SUBMIT, submit, &submit);
    Jm__Reply *reply;
    jm_status status =
        rpc_call(&queue->rpc, NULL, &request, -1, JM__REPLY__BODY_ACCEPTED, &reply, thread_failure());
    status = worker_result(status, &queue->rpc, queue->device->name);
    if (status && status != JM_PENDING) {
        cached_plan_release(draft);
        return status;
    }
    /* A silent worker may yet run the job, so the caller needs its ticket. */
    if (status == JM_PENDING) {
        queue->is_unsettled = true;
    } else {
        note_acceptance(draft, reply->accepted);
        message_free(reply);
    }
    plan_cache_add(queue->plans, draft, job);
    *plan = draft;
    return JM_OK;
}

static void put(_Atomic uint64_t *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_relaxed);
}

static void submit_by_ring(jm_queue *queue, const jm_job *job, const struct cached_plan *plan,
                           jm_ticket ticket) {
    struct ring_entry *entry = &queue->ring->entries[ticket % QUEUE_DEPTH];
    put(&entry->failures_seen, queue->failures_seen);
    put(&entry->plan, plan->id);
    _Atomic uint64_t *word = entry->words;
    for (const jm_operand *operand = job->operands; operand < job->operands + job->operand_count; operand++)
        put(word++, (uint64_t)operand->tensor.buffer->id << OFFSET_BITS | operand->tensor.offset);
    for (size_t i = 0; i < job->scalar_count; i++) {
        uint64_t imag;
        memcpy(&imag, &job->scalars[i].value.imag, sizeof imag);
        put(word++, job->scalars[i].value.as.unsigned_integer);
        put(word++, imag);
    }
    if (ring_publish(queue->ring, ticket))
        queue_wake_worker(queue);
    size_t later = (ticket + 2) % QUEUE_DEPTH;
    ring_fetch_early(&queue->ring->completions[later], &queue->ring->entries[later]);
}

/* With the queue's lock held, and room in the queue. */
static jm_status submit_next(jm_queue *queue, const jm_job *job, const struct plan_key *key,
                             jm_ticket ticket) {
    jm_status status;
    if (queue->rpc.owed && (status = queue_settle(queue, thread_failure())))
        return worker_result(status, &queue->rpc, queue->device->name);
    if ((status = completion_make_way(queue, ticket)))
        return status;
    struct cached_plan *plan = plan_cache_find(queue->plans, key);
    if (plan && plan_surely_accepts(plan, job))
        submit_by_ring(queue, job, plan, ticket);
    else if ((status = submit_by_socket(queue, job, key, &plan)))
        return status;
    plan->references++;
    cached_plan_release(queue->recent_plans[ticket % QUEUE_DEPTH]);
    queue->recent_plans[ticket % QUEUE_DEPTH] = plan;
    put(&queue->expected_ns, plan->took_ns);
    atomic_store_explicit(&queue->last_ticket, ticket, memory_order_release);
    return JM_OK;
}

/* Those may be another process's, so nothing says how long they will take. */
static jm_status await_other_queues(const jm_queue *queue, uint64_t *since) {
    if (!*since)
        *since = now_ns();
    if (now_ns() - *since >= queue->rpc.patience->silence_ns)
        return FAIL(thread_failure(), JM_PENDING, "the user's other queues hold all the jobs allowed");
    nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
    return JM_OK;
}

jm_status jm_submit(jm_queue *queue, const jm_job *given, jm_ticket *ticket_place) {
    jm_job job;
    jm_status status = CHECK_HANDLE(queue);
    if (status || (status = read_job(&job, given)) || (status = check_job(queue, &job)))
        return status;
    struct plan_key key;
    plan_key_make(&job, &key);
    for (uint64_t busy_since = 0;;) {
        if (queue->is_lost)
            return fail_device_lost(queue->device->name);
        pthread_mutex_lock(&queue->lock);
        jm_ticket ticket = queue->last_ticket + 1;
        bool is_full = ticket > QUEUE_DEPTH && !ring_is_complete(queue->ring, ticket - QUEUE_DEPTH);
        status = is_full ? JM_ERROR_BUSY : submit_next(queue, &job, &key, ticket);
        pthread_mutex_unlock(&queue->lock);
        if (status == JM_OK && ticket_place)
            *ticket_place = ticket;
        if (status != JM_ERROR_BUSY)
            return status;
        if ((status =
                 is_full ? completion_await_room(queue, ticket) : await_other_queues(queue, &busy_since)))
            return status;
    }
}
