#include "server/worker/plan/plan.h"

#include <stdlib.h>

#include "server/worker/ipc/queue.h"
#include "server/worker/plan/kernel_table.h"
#include "server/worker/schedule/run.h"

enum { CACHE_LINE = 64 };

/* Every queue may keep this much of messages, whatever its user's other queues have taken. */
enum { ALLOWANCE_BYTES = 32 << 10 };

/* Eviction spares this many plans that were used lately before it takes one all the same. */
enum { MOST_SPARED = 64 };

static void charge(struct plan *plan, int64_t bytes) {
    plan->charged_bytes += bytes;
    account_charge(plan->queue->client, RESOURCE_PLANS, bytes);
}

static void charge_prepared(struct plan *plan) {
    if (backend.prepared_bytes)
        charge(plan, (int64_t)backend.prepared_bytes(plan->prepared));
}

static void evict(struct plan *plan) {
    if (plan->prepared)
        backend.forget(plan->prepared);
    charge(plan, -plan->charged_bytes);
    list_remove(&plan->ready);
    description_free(plan->description);
    free(plan->failure);
    plan->prepared = NULL;
    plan->description = NULL;
    plan->failure = NULL;
}

/* The clock algorithm, since a run has no time to reorder a list. False if no plan of the user's is idle. */
static bool evict_one(struct user *user) {
    struct link *plans = &user->ready_plans, *first_busy = NULL;
    for (int spared = 0; !list_is_empty(plans) && plans->next != first_busy;) {
        struct plan *plan = OWNER(list_pop(plans), struct plan, ready);
        if (plan->references > 1 || plan->is_compiling) {
            first_busy = first_busy ? first_busy : &plan->ready;
        } else if (plan->was_used && spared++ < MOST_SPARED) {
            plan->was_used = false;
            first_busy = NULL;
        } else {
            evict(plan);
            return true;
        }
        list_append(plans, &plan->ready);
    }
    return false;
}

static jm_status make_room(const struct client *client, uint64_t bytes, struct failure *failure) {
    while (account_room(client, RESOURCE_PLANS) < bytes &&
           (evict_one(account_crowder(client, RESOURCE_PLANS, bytes)) || evict_one(client->user)))
        continue;
    return account_check(client, RESOURCE_PLANS, bytes, failure);
}

static uint32_t kept_bytes(const struct plan *plan) {
    return sizeof *plan + plan->message_bytes;
}

static void destroy(struct plan *plan) {
    evict(plan);
    if (plan->is_uncharged)
        plan->queue->uncharged_bytes -= kept_bytes(plan);
    else if (plan->message)
        account_charge(plan->queue->client, RESOURCE_BOOKKEEPING, -(int64_t)kept_bytes(plan));
    queue_release(plan->queue);
    free(plan->message);
    free(plan);
}

void plan_release(struct plan *plan) {
    if (plan && --plan->references == 0 && (!plan->is_compiling || background_withdraw(&plan->chore)))
        destroy(plan);
}

static void compile(struct background_work *chore) {
    struct plan *plan = OWNER(chore, struct plan, chore);
    plan->failure->code =
        backend.prepare(plan->kernel, &plan->description->problem, true, &plan->prepared, plan->failure);
}

static void on_compiled(struct background_work *chore) {
    struct plan *plan = OWNER(chore, struct plan, chore);
    plan->is_compiling = false;
    if (plan->failure->code == JM_OK) {
        free(plan->failure);
        plan->failure = NULL;
        charge_prepared(plan);
    }
    if (plan->references)
        runs_review(plan->queue);
    else
        destroy(plan);
}

/* For a plan that has just got its description. What the back end will take is not known beforehand, so one
 * plan may pass the limit by that much. */
static jm_status prepare(struct plan *plan, struct failure *failure) {
    size_t bytes = sizeof *plan + description_bytes(plan->description);
    if (make_room(plan->queue->client, bytes, failure))
        return JM_ERROR_LIMIT;
    charge(plan, (int64_t)bytes);
    if (!plan->kernel)
        return JM_OK;
    jm_status status =
        backend.prepare(plan->kernel, &plan->description->problem, false, &plan->prepared, failure);
    if (status == JM_OK)
        charge_prepared(plan);
    if (status != JM_PENDING)
        return status;
    if (!(plan->failure = malloc(sizeof *plan->failure)))
        return FAIL_NO_MEMORY(failure);
    plan->is_compiling = true;
    background_start(&plan->chore, plan->queue->client, RESOURCE_COMPILES, compile, on_compiled);
    return JM_OK;
}

jm_status plan_create(struct queue *queue, const Jm__Job *job, const struct binding *binding,
                      char reason[REASON_TEXT], struct plan **created, struct failure *failure) {
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return FAIL_NO_MEMORY(failure);
    plan->references = 1;
    plan->queue = queue_hold(queue);
    struct task trial;
    jm_status status = description_build(job, binding, &plan->description, failure);
    if (status || (status = description_bind(plan->description, binding, &trial, failure)) ||
        (status = table_choose(plan->description, job->kernel, &plan->kernel, reason, failure)) ||
        (status = prepare(plan, failure))) {
        destroy(plan);
        return status;
    }
    plan->written = plan->description->problem.program->written;
    *created = plan;
    return JM_OK;
}

/* The job's own buffers may be gone, and a description needs only to know their kinds. */
static jm_status describe_again(struct plan *plan, const Jm__Job *job, struct failure *failure) {
    static struct memory kinds[] = {{.on_device = false}, {.on_device = true}};
    struct binding binding;
    for (size_t i = 0; i < job->n_operands; i++)
        binding.memory[i] = &kinds[plan->on_device >> i & 1];
    jm_status status = binding_read(job, &binding, failure);
    return status ? status : description_build(job, &binding, &plan->description, failure);
}

jm_status plan_restore(struct plan *plan, struct failure *failure) {
    Jm__Job *job = jm__job__unpack(NULL, plan->message_bytes, plan->message);
    if (!job)
        return FAIL_NO_MEMORY(failure);
    jm_status status = describe_again(plan, job, failure);
    jm__job__free_unpacked(job, NULL);
    if (status || (status = prepare(plan, failure)))
        evict(plan);
    else
        list_append(&plan->queue->client->user->ready_plans, &plan->ready);
    return status;
}

static bool keep_message(struct plan *plan, const Jm__Job *job) {
    struct queue *queue = plan->queue;
    plan->message_bytes = jm__job__get_packed_size(job);
    bool is_free = queue->uncharged_bytes + kept_bytes(plan) <= ALLOWANCE_BYTES;
    /* The last quarter is for the tables of buffers, which cannot be done without. */
    uint64_t needed = kept_bytes(plan) + limits.of[RESOURCE_BOOKKEEPING].each / 4;
    if ((!is_free && account_room(queue->client, RESOURCE_BOOKKEEPING) < needed) ||
        !(plan->message = malloc(plan->message_bytes)))
        return false;
    jm__job__pack(job, plan->message);
    for (int i = 0; i < plan->description->operand_count; i++)
        plan->on_device |= (uint32_t)plan->description->operands[i].on_device << i;
    plan->is_uncharged = is_free;
    if (is_free)
        queue->uncharged_bytes += kept_bytes(plan);
    else
        account_charge(queue->client, RESOURCE_BOOKKEEPING, kept_bytes(plan));
    return true;
}

/* Its runs may still hold it, so it must not look idle. */
static void drop(struct queue *queue, uint32_t id) {
    if (queue->plans[id])
        list_remove(&queue->plans[id]->ready);
    plan_release(queue->plans[id]);
    queue->plans[id] = NULL;
}

bool plan_keep(struct plan *plan, uint32_t id, const Jm__Job *job) {
    struct queue *queue = plan->queue;
    if (!queue->plans && !(queue->plans = calloc(MAX_PLANS, sizeof *queue->plans)))
        return false;
    drop(queue, id);
    if (!keep_message(plan, job))
        return false;
    queue->plans[id] = plan;
    plan->references++;
    list_append(&queue->client->user->ready_plans, &plan->ready);
    return true;
}

struct plan *plan_find(const struct queue *queue, uint64_t id) {
    return queue->plans && id < MAX_PLANS ? queue->plans[id] : NULL;
}

static void prefetch(const void *start, size_t size) {
    size_t lead = (uintptr_t)start % CACHE_LINE;
    for (size_t at = 0; start && at < lead + size; at += CACHE_LINE)
        __builtin_prefetch((const char *)start - lead + at);
}

static void prefetch_state(const struct plan *plan) {
    const struct description *description = plan->description;
    if (!description)
        return;
    prefetch(&description->is_empty,
             (const char *)&description->operands[SLOT_D + 1] - (const char *)&description->is_empty);
    __builtin_prefetch(&description->problem.operand_count);
    if (!plan->is_compiling)
        prefetch(plan->prepared, PREPARED_HOT_BYTES);
}

void plan_note_run(struct queue *queue, uint32_t id) {
    queue->plans[id]->was_used = true;
    if (id != queue->likely_plan)
        prefetch_state(queue->plans[id]);
    if (queue->plans[queue->last_plan])
        queue->plans[queue->last_plan]->successor = id;
    queue->last_plan = id;
    queue->likely_plan = queue->plans[id]->successor;
    prefetch(queue->plans[queue->likely_plan], offsetof(struct plan, queue));
}

void plan_prefetch_next(const struct queue *queue) {
    if (queue->likely_plan != queue->last_plan && plan_find(queue, queue->likely_plan))
        prefetch_state(queue->plans[queue->likely_plan]);
}

void plans_release_all(struct queue *queue) {
    if (!queue->plans)
        return;
    for (int id = 0; id < MAX_PLANS; id++)
        drop(queue, id);
    free(queue->plans);
    queue->plans = NULL;
}
