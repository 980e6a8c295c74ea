#include "server/worker/schedule/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/event_loop.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/memory/buffer.h"

/* Offering stops after this long, so that new jobs and requests get their turn. */
#define TURN_NS (50 * MICROSECOND)

static struct link blocked_queues = LIST_OF(blocked_queues);
static struct link unreviewed_queues = LIST_OF(unreviewed_queues);
static struct link offered_runs = LIST_OF(offered_runs);
static uint64_t run_count, ended_count;
static bool is_draining, has_room;

static struct run *run_at(const struct queue *queue, struct link *link) {
    return link == &queue->runs ? NULL : OWNER(link, struct run, link);
}

void runs_review(struct queue *queue) {
    if (!is_listed(&queue->unreviewed))
        list_append(&unreviewed_queues, &queue_hold(queue)->unreviewed);
}

void runs_unblock(void) {
    has_room = true;
}

static void set_outcome(struct run *run, jm_status status, const char *cause) {
    run->is_exhausted = true;
    if (run->status)
        return;
    run->status = status;
    run->cause = strdup(cause);
}

static void abort_run(struct run *run, uint64_t culprit) {
    char cause[96];
    snprintf(cause, sizeof cause, "job %" PRIu64 ", ahead of this one in its queue, failed or was cancelled",
             culprit);
    set_outcome(run, JM_ERROR_ABORTED, cause);
}

static void fail(struct run *run, jm_status status, const char *cause) {
    struct queue *queue = run->queue;
    bool is_first_failure = run->status == JM_OK;
    set_outcome(run, status, cause);
    if (!queue || !is_first_failure)
        return;
    if (queue->failed_ticket < run->ticket)
        queue->failed_ticket = run->ticket;
    for (struct run *later = run; (later = run_at(queue, later->link.next));)
        abort_run(later, run->ticket);
    list_remove(&queue->blocked);
    runs_review(queue);
}

void binding_look_up(struct binding *binding, int operand_count, const struct client *client) {
    for (int i = 0; i < operand_count; i++) {
        struct buffer *buffer = buffer_find(client, binding->buffer_ids[i]);
        binding->memory[i] = buffer ? &buffer->memory : NULL;
    }
}

static void enqueue(struct queue *queue, struct run *run) {
    run->queue = queue_hold(queue);
    run->ticket = ++queue->last_ticket;
    run->arrived = loop_time;
    list_append(&queue->runs, &run->link);
    if (!queue->next_run)
        queue->next_run = run;
    queue->run_count++;
    run_count++;
    account_charge(queue->client, RESOURCE_JOBS, 1);
    runs_review(queue);
}

static bool writes(const struct task *task, int slot) {
    return OWNER(task, struct run, task)->plan->written >> slot & 1;
}

static struct buffer *buffer_in(const struct task *task, int slot) {
    return OWNER(task->memory[slot], struct buffer, memory);
}

jm_status run_add(struct queue *queue, struct plan *plan, const struct binding *binding,
                  uint64_t failures_seen, struct failure *failure) {
    if (is_draining)
        return FAIL(failure, JM_ERROR_NO_DAEMON, "the daemon is stopping, and takes no new jobs");
    struct run *run = malloc(sizeof *run);
    if (!run)
        return FAIL_NO_MEMORY(failure);
    memset(run, 0, offsetof(struct run, task.memory));
    struct task *task = &run->task;
    jm_status status = description_bind(plan->description, binding, task, failure);
    if (status) {
        free(run);
        return status;
    }
    run->plan = plan;
    plan->references++;
    task->problem = &plan->description->problem;
    task->kernel = plan->kernel;
    run->is_exhausted = !task->kernel;
    for (int slot = 0; task->kernel && slot < task->problem->operand_count; slot++) {
        buffer_in(task, slot)->references++;
        buffer_in(task, slot)->writers += writes(task, slot);
    }
    enqueue(queue, run);
    if (queue->failed_ticket > failures_seen)
        abort_run(run, queue->failed_ticket);
    return JM_OK;
}

void run_add_failed(struct queue *queue, const struct failure *failure) {
    struct run *run = calloc(1, sizeof *run);
    if (!run) {
        queue_break(queue);
        return;
    }
    enqueue(queue, run);
    fail(run, failure->code, failure->text);
}

jm_status run_cancel(struct queue *queue, uint64_t ticket, struct failure *failure) {
    if (ticket == 0 || ticket > queue->last_ticket)
        return FAIL(failure, JM_ERROR_NOT_FOUND, "the queue has no job %" PRIu64, ticket);
    FOR_EACH (link, &queue->runs) {
        if (OWNER(link, struct run, link)->ticket == ticket)
            fail(OWNER(link, struct run, link), JM_ERROR_CANCELLED, "the job was cancelled");
    }
    return JM_OK;
}

void runs_cancel_all(struct queue *queue) {
    FOR_EACH (link, &queue->runs)
        fail(OWNER(link, struct run, link), JM_ERROR_CANCELLED, "the job's queue was closed");
}

/* A queue pays for a slice as it starts, by the estimate, and the difference once it has finished. */
static void charge(struct run *run) {
    int running = run->task.slices_running;
    uint64_t due = run->copy_ns + run->compute_ns + (running > 0 ? running * run->task.slice_ns : 0);
    share_charge(&run->queue->share, (int64_t)(due - run->charged_ns));
    run->charged_ns = due;
}

void slice_finished(struct task *task, uint64_t copy_ns, uint64_t compute_ns, const struct failure *failure) {
    struct run *run = OWNER(task, struct run, task);
    task->slices_running--;
    run->copy_ns += copy_ns;
    run->compute_ns += compute_ns;
    run->last_advance = loop_time;
    if (failure)
        fail(run, failure->code, failure->text);
    if (!run->queue)
        return;
    charge(run);
    has_room = true;
    runs_review(run->queue);
    if (!run->is_exhausted || task->slices_running > 0)
        ring_server_show_progress(run->queue, run->ticket, task->progress);
}

static int64_t scratch_of(const struct run *run) {
    return backend.scratch_bytes ? (int64_t)backend.scratch_bytes(run->plan->prepared) : 0;
}

static void end(struct run *run) {
    struct queue *queue = run->queue;
    struct task *task = &run->task;
    if (is_listed(&run->offered)) {
        list_remove(&run->offered);
        backend.retire(task);
        account_charge(queue->client, RESOURCE_SCRATCH, -scratch_of(run));
        has_room = true;
    }
    /* Before the client hears, so that a status it then asks for counts this job. */
    account_charge(queue->client, RESOURCE_JOBS, -1);
    account_job(queue->client, run->status, run->copy_ns + run->compute_ns);
    ring_server_announce(queue, &(struct outcome){run->ticket, run->status,
                                                  run->cause ? run->cause : status_name(run->status),
                                                  run->started ? run->started - run->arrived : 0,
                                                  run->copy_ns, run->compute_ns});
    for (int slot = 0; task->kernel && slot < task->problem->operand_count; slot++) {
        buffer_in(task, slot)->writers -= writes(task, slot);
        buffer_release(buffer_in(task, slot));
    }
    plan_release(run->plan);
    queue->run_count--;
    run_count--;
    ended_count++;
    queue_release(queue);
    free(run->cause);
    free(run);
}

static bool is_over(const struct run *run) {
    return run && run->is_exhausted && run->task.slices_running == 0;
}

static void review(struct queue *queue) {
    while (queue->next_run && queue->next_run->is_exhausted)
        queue->next_run = run_at(queue, queue->next_run->link.next);
    while (is_over(run_at(queue, queue->runs.next)))
        end(OWNER(list_pop(&queue->runs), struct run, link));
    if (queue->next_run && !queue->next_run->plan->is_compiling && !is_listed(&queue->blocked))
        share_wait(&queue->share);
    else
        share_leave(&queue->share);
}

static void review_all(void) {
    for (struct link *link; (link = list_pop(&unreviewed_queues));) {
        review(OWNER(link, struct queue, unreviewed));
        queue_release(OWNER(link, struct queue, unreviewed));
    }
}

static const struct task *running_before(struct run *run) {
    while ((run = run_at(run->queue, run->link.previous)))
        if (run->task.slices_running)
            return &run->task;
    return NULL;
}

/* Returns whether the back end took it. */
static bool offer(struct run *run) {
    struct task *task = &run->task;
    if (run->plan->failure) {
        fail(run, run->plan->failure->code, run->plan->failure->text);
        return true;
    }
    /* The job that reaches the limit may pass it, so that one of any size can run. Other users' jobs may
     * never end, so they do not hold up a user's first. */
    const struct client *client = run->queue->client;
    int64_t scratch = is_listed(&run->offered) ? 0 : scratch_of(run);
    if (scratch && client->user->held[RESOURCE_SCRATCH] && !account_room(client, RESOURCE_SCRATCH))
        return false;
    if (task->slices_started == 0) /* afterwards the back end's threads read it */
        task->prepared = run->plan->prepared;
    task->previous = running_before(run);
    for (int slot = 0; slot < task->problem->operand_count; slot++)
        if (writes(task, slot))
            task->memory[slot]->version = memory_next_version();
    if (task->slices_running == 0)
        run->last_advance = loop_time;
    if (task->slices_started == 0)
        run->started = loop_time;
    share_served(&run->queue->share);

    struct failure failure;
    enum start_result result = backend.start(task, &failure);
    if (result == START_BUSY)
        return false;
    list_append(&offered_runs, &run->offered);
    account_charge(run->queue->client, RESOURCE_SCRATCH, scratch);
    if (result == START_FAILED) {
        fail(run, failure.code, failure.text);
        return true;
    }
    task->slices_started++;
    task->slices_running++;
    run->is_exhausted |= result == START_LAST;
    charge(run);
    runs_review(run->queue);
    return true;
}

static bool offer_in_turn(void) {
    if (has_room) {
        has_room = false;
        for (struct link *link; (link = list_pop(&blocked_queues));)
            share_wait(&OWNER(link, struct queue, blocked)->share);
    }
    bool started = false;
    uint64_t deadline = loop_time + TURN_NS;
    for (struct share *share; loop_time < deadline && (share = share_next(&all_users));) {
        struct queue *queue = OWNER(share, struct queue, share);
        if (offer(queue->next_run)) {
            started = true;
            review_all();
            loop_time = now_ns();
        } else {
            share_leave(share);
            list_append(&blocked_queues, &queue->blocked);
            review_all();
        }
    }
    if (started)
        backend.flush();
    return started;
}

enum turn runs_advance(void) {
    uint64_t ended_before = ended_count;
    ring_server_wake_sleepers();
    backend.poll();
    review_all();
    bool started = offer_in_turn();
    review_all();
    return ended_count != ended_before ? TURN_JOBS : started || has_room ? TURN_SLICES : TURN_IDLE;
}

void runs_drain(void) {
    is_draining = true;
}

bool runs_are_drained(void) {
    return is_draining && run_count == 0;
}

static uint64_t paging_ns(const struct task *task) {
    enum { NS_PER_BYTE = 5 }; /* 20 us a page, ten times the usual */
    uint64_t bytes = 0;
    for (int slot = 0; slot < task->problem->operand_count; slot++)
        bytes += task->memory[slot]->on_device ? 0 : task->memory[slot]->size;
    return bytes * NS_PER_BYTE;
}

bool runs_are_stuck(uint64_t hang_ns, bool is_paging_in) {
    static uint64_t last_excused;
    uint64_t longest = 0;
    FOR_EACH (link, &offered_runs) {
        const struct run *run = OWNER(link, struct run, offered);
        uint64_t stall = run->task.slices_running > 0 ? loop_time - run->last_advance : 0;
        if (is_paging_in && stall > hang_ns / 2 && stall < paging_ns(&run->task))
            last_excused = loop_time;
        longest = stall > longest ? stall : longest;
    }
    return longest > hang_ns && loop_time - last_excused > hang_ns;
}
