/* A queue's socket: late replies, pings and wake-ups. */
#include <stdio.h>

#include "client/lib/plan_cache.h"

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
        return rpc_settle(&queue->rpc, NULL, failure);
    struct failure answer;
    jm_status status = rpc_await(&queue->rpc, NULL, JM__REPLY__BODY_ACCEPTED, NULL, &answer);
    if (status == JM_PENDING || (status && queue->rpc.is_broken))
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
        status = rpc_ping(&queue->rpc, &failure);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void queue_wake_worker(jm_queue *queue) {
    Jm__Request request = empty_request(JM__REQUEST__BODY_WAKE);
    struct failure failure;
    /* The job is already in the ring, so hang up rather than leave it there unseen; its wait then fails. */
    if (rpc_post(&queue->rpc, &request, -1, &failure) || rpc_settle(&queue->rpc, NULL, &failure))
        rpc_break(&queue->rpc);
}

static bool worker_answers(void *queue) {
    return queue_ping(queue) == JM_OK;
}

struct witness queue_witness(jm_queue *queue) {
    return (struct witness){PING_NS, worker_answers, queue};
}
