#include "server/worker/schedule/merge/merge.h"

#include <stdlib.h>

#include "server/worker/schedule/merge/company.h"

static void on_plan_gone(struct plan_attachment *attachment) {
    struct stackable *stackable = OWNER(attachment, struct stackable, attachment);
    if (stackable->stack)
        run_queue_release(&stackable->stack->queue);
    stackable_free(stackable);
}

void merge_examine(struct plan *plan, const Jm__Job *job, const struct binding *binding) {
    struct stackable *stackable = backend.sum_order ? stackable_new(plan, job, binding) : NULL;
    if (!stackable)
        return;
    stackable->attachment.release = on_plan_gone;
    plan->attachment = &stackable->attachment;
}

static void join(struct stack *stack, struct member *member) {
    list_remove(&member->link);
    list_append(&stack->members, &member->link);
    member->stack = stack;
    stack->queue.references++;
}

static void leave(struct member *member) {
    struct stack *stack = member->stack;
    list_remove(&member->link);
    member->stack = NULL;
    if (!stack)
        return;
    if (list_is_empty(&stack->members)) {
        run_cancel_all(&stack->queue);
        stack->queue.runs->has_room = true;
    }
    run_queue_release(&stack->queue);
}

static void on_run_ended(struct run_attachment *attachment) {
    struct member *member = OWNER(attachment, struct member, attachment);
    /* It may go on spoiling merges, each of which costs the others a second pass. */
    if (member->was_sent_back && member->run->status == JM_ERROR_INVALID)
        member->stackable->is_barred = true;
    member->run->queue->runs->has_room = true; /* another may have been waiting for its company */
    leave(member);
    free(member);
}

void merge_enlist(struct run *run, const struct binding *binding) {
    struct stackable *stackable = OWNER(run->plan->attachment, struct stackable, attachment);
    const struct stack_shape *shape = stackable->shape;
    for (int i = 0; i < shape->operand_count; i++)
        if (!shape->operands[i].row_bytes && !binding->memory[i]->read_only)
            return;
    struct member *member = stackable->is_barred ? NULL : malloc(sizeof *member);
    if (!member)
        return;
    *member = (struct member){{on_run_ended}, run, stackable, .binding = *binding};
    run->attachment = &member->attachment;
    list_append(waiting_beside(member), &member->link);
}

static bool is_idle(const struct stack *stack) {
    return list_is_empty(&stack->members) && stack->queue.run_count == 0;
}

void merge_note_start(struct run *run) {
    struct member *member = OWNER(run->attachment, struct member, attachment);
    struct stack *stack = member->stackable->stack;
    if (member->stack || !is_listed(&member->link))
        return;
    list_remove(&member->link);
    if (stack && is_idle(stack)) {
        join(stack, member);
        stack->phase = PHASE_ALONE;
    }
}

static bool begin(struct stack *stack, struct member *leader) {
    struct company company;
    company_gather(&company, leader, stack->most_rows);
    stack_charge_to(stack, leader->run->queue->client);
    struct plan *plan = company.count < 2 ? NULL
                                          : rows_prepare(stack, company.members, company.count,
                                                         stack_height(stack, company.rows));
    if (!plan)
        return false;
    stack_begin(stack);
    stack->phase = PHASE_MULTIPLYING;
    stack->job_count = company.count;
    stack->rows = company.rows;
    for (int i = 0; i < company.count; i++) {
        join(stack, company.members[i]);
        company.members[i]->run->started = stack->queue.runs->now;
        rows_move(company.members[i], false);
    }
    struct binding binding;
    rows_bind(stack, leader, &binding);
    stack_run(stack, plan, &binding);
    return true;
}

/* No job's output has been touched, so each can still find out by itself whether it fails. */
static void send_back(struct stack *stack) {
    if (stack->failure.code == JM_ERROR_INVALID)
        stack_drop_memory(stack);
    FOR_EACH (member, struct member, link, &stack->members) {
        member->was_sent_back = true;
        leave(member);
    }
}

/* From here on it is too late to cancel: a job must not end while a copy may still write its outputs. */
static void deliver(struct stack *stack) {
    stack->phase = PHASE_DELIVERING;
    FOR_EACH (member, struct member, link, &stack->members) {
        member->run->is_committed = true;
        if (!member->run->status)
            rows_move(member, true);
    }
}

static void finish(struct stack *stack) {
    FOR_EACH (member, struct member, link, &stack->members)
        member->run->is_committed = false;
    FOR_EACH (member, struct member, link, &stack->members) {
        struct run *run = member->run;
        run->copy_ns = stack->copy_ns * member->stackable->rows / stack->rows;
        run->compute_ns = stack->compute_ns * member->stackable->rows / stack->rows;
        run->merged = stack->job_count;
        if (stack->failure.code)
            run_fail(run, stack->failure.code, stack->failure.text);
        else
            run_skip(run);
        leave(member);
    }
}

static enum merge_turn go_on(struct stack *stack, struct run_queue **offered) {
    if (stack->queue.run_count == 0 && stack->phase == PHASE_MULTIPLYING && !stack->failure.code)
        deliver(stack);
    if (stack->queue.run_count > 0) {
        *offered = &stack->queue;
        return stack->queue.next ? MERGE_OFFER : MERGE_WAIT;
    }
    stack->queue.references++;
    if (stack->phase == PHASE_MULTIPLYING)
        send_back(stack);
    else
        finish(stack);
    run_queue_release(&stack->queue);
    return MERGE_ENDED;
}

/* A device would take more jobs while it is busy with one, and read b for each. So they are held back until
 * that one has ended, and then go together. A queue's only followers are not: they could gain nothing. */
static bool should_wait(const struct stack *stack, struct member *member) {
    if (stack->most_rows < 2 * member->stackable->rows)
        return false;
    if (!list_is_empty(&stack->members)) {
        struct member *ahead = OWNER(stack->members.next, struct member, link);
        if (ahead->run->queue != member->run->queue && members_are_alike(ahead, member))
            return true;
    }
    return !is_first_in_queue(member->run) && has_company(member);
}

enum merge_turn merge_take_turn(struct run *run, struct run_queue **offered) {
    struct member *member = OWNER(run->attachment, struct member, attachment);
    *offered = run->queue;
    if (member->stack)
        return member->stack->phase == PHASE_ALONE ? MERGE_OFFER : go_on(member->stack, offered);
    struct stack *stack = is_listed(&member->link) ? home_of(member) : NULL;
    if (stack && should_wait(stack, member))
        return MERGE_WAIT;
    if (stack && is_idle(stack) && is_first_in_queue(run) && begin(stack, member))
        return go_on(stack, offered);
    return MERGE_OFFER;
}

void merge_charge(struct run_queue *queue, int64_t ns) {
    struct stack *stack = OWNER(queue, struct stack, queue);
    int rows = 0;
    FOR_EACH (member, struct member, link, &stack->members)
        rows += member->stackable->rows;
    if (rows == 0)
        share_charge(&queue->share, ns);
    FOR_EACH (member, struct member, link, &stack->members)
        share_charge(&member->run->queue->share, ns * member->stackable->rows / MAX(rows, 1));
}
