#include "server/worker/ipc/ring_server.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "server/worker/event_loop.h"
#include "server/worker/memory/buffer.h"
#include "server/worker/schedule/run.h"

enum { MAX_RING_FILE_BYTES = 1 << 20, ENTRIES_PER_TURN = 8, NAPPING_CROWD = 24 };

#define POLL_UNUSED_NS (2 * MILLISECOND)

static struct link polled_queues = LIST_OF(polled_queues);
static struct link announced_queues = LIST_OF(announced_queues);
static int polled_count;

jm_status ring_server_attach(struct queue *queue, int memfd, struct failure *failure) {
    struct memory file = {0};
    jm_status status = memfd_inspect(memfd, &file, failure);
    if (status)
        return status;
    if (queue->ring || queue->last_ticket)
        return FAIL(failure, JM_ERROR_INVALID, "a queue takes one ring, before its first job");
    if (file.size < sizeof(struct ring) || file.size > MAX_RING_FILE_BYTES || file.read_only)
        return FAIL(failure, JM_ERROR_INVALID, "a ring takes a writable memfd of %zu to %d bytes",
                    sizeof(struct ring), MAX_RING_FILE_BYTES);
    if ((status = claim_take(queue->client->user->uid, &file, memfd, &queue->ring_claim, failure)))
        return status;
    struct ring *ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (ring == MAP_FAILED) {
        claim_release(queue->ring_claim);
        return FAIL_ERRNO(failure, "mapping the ring");
    }
    ring->worker = getpid();
    queue->ring = ring;
    ring_server_poll(queue);
    return JM_OK;
}

void ring_server_poll(struct queue *queue) {
    queue->last_used = loop_time;
    if (is_listed(&queue->polled) || !queue->ring || !queue_is_open(queue))
        return;
    atomic_store_explicit(&queue->ring->needs_wake, 0, memory_order_relaxed);
    list_append(&polled_queues, &queue->polled);
    polled_count++;
}

void ring_server_stop(struct queue *queue) {
    polled_count -= is_listed(&queue->polled);
    list_remove(&queue->polled);
}

static uint64_t read_once(_Atomic uint64_t *word) {
    return atomic_load_explicit(word, memory_order_relaxed);
}

static jm_number_kind kind_of(enum number_class class) {
    if (class == NUMBER_REAL || class == NUMBER_COMPLEX)
        return class == NUMBER_REAL ? JM_REAL : JM_COMPLEX;
    return class == NUMBER_U64 ? JM_UNSIGNED : JM_INTEGER;
}

static void read_binding(const struct description *description, struct ring_entry *entry,
                         struct binding *binding) {
    _Atomic uint64_t *word = entry->words;
    for (int i = 0; i < description->operand_count; i++) {
        uint64_t place = read_once(word++);
        binding->buffer_ids[i] = (uint32_t)(place >> OFFSET_BITS);
        binding->offsets[i] = place & ((UINT64_C(1) << OFFSET_BITS) - 1);
    }
    for (int i = 0; i < description->scalar_count; i++) {
        jm_number *number = &binding->scalars[i];
        number->kind = kind_of(description->scalars[i].class);
        number->as.unsigned_integer = read_once(word++);
        uint64_t imag = read_once(word++);
        memcpy(&number->imag, &imag, sizeof imag);
    }
}

static bool has_entry(const struct queue *queue) {
    return queue->run_count < QUEUE_DEPTH && ring_has_entry(queue->ring, queue->last_ticket + 1);
}

static struct ring_entry *next_entry(const struct queue *queue) {
    return &queue->ring->entries[(queue->last_ticket + 1) % QUEUE_DEPTH];
}

/* The entry's ticket is spent even if it is refused, so a refusal is that job's failure. Restoring a plan
 * is slow, so only one is allowed in a turn: false if the entry must wait for another. */
static bool take_entry(struct queue *queue, bool *may_restore) {
    struct ring_entry *entry = next_entry(queue);
    if (queue->run_count > 0)
        ring_fetch_early(&queue->ring->entries[(queue->last_ticket + 4) % QUEUE_DEPTH],
                         &queue->ring->completions[(queue->last_ticket + 1) % QUEUE_DEPTH]);
    struct failure failure;
    uint64_t id = read_once(&entry->plan);
    struct plan *plan = plan_find(queue, id);
    if (plan && !plan->description) {
        if (!*may_restore)
            return false;
        *may_restore = false;
    }
    if (!plan) {
        failure_set(&failure, JM_ERROR_NOT_FOUND, "the ring names plan %" PRIu64 ", which is unset", id);
    } else if (plan->description || plan_restore(plan, &failure) == JM_OK) {
        plan_note_run(queue, id);
        struct binding binding;
        read_binding(plan->description, entry, &binding);
        binding_look_up(&binding, plan->description->operand_count, queue->client);
        if (run_add(queue, plan, &binding, read_once(&entry->failures_seen), &failure) == JM_OK)
            return true;
    }
    run_add_failed(queue, &failure);
    return true;
}

static bool take_all(struct queue *queue, bool *may_restore) {
    while (queue->ring && !queue->is_broken && has_entry(queue))
        if (!take_entry(queue, may_restore))
            return false;
    return true;
}

bool ring_server_catch_up(struct queue *queue) {
    return take_all(queue, &(bool){true});
}

bool ring_server_catch_up_all(struct client *client) {
    bool may_restore = true;
    FOR_EACH (link, &client->queues)
        if (!take_all(OWNER(link, struct queue, of_client), &may_restore))
            return false;
    return true;
}

static bool may_take(const struct queue *queue) {
    return !queue->is_broken && queue->run_count < QUEUE_DEPTH && account_room(queue->client, RESOURCE_JOBS);
}

static bool try_to_stop(struct queue *queue) {
    if (!ring_stop_polling(queue->ring, queue->last_ticket + 1))
        return false;
    ring_server_stop(queue);
    return true;
}

static void poll_last(struct queue *queue) {
    if (queue && is_listed(&queue->polled)) {
        list_remove(&queue->polled);
        list_append(&polled_queues, &queue->polled);
    }
}

bool ring_server_gather(void) {
    /* Each new entry is a cache miss, and so they overlap. */
    FOR_EACH (link, &polled_queues)
        __builtin_prefetch(next_entry(OWNER(link, struct queue, polled)));
    bool took = false, may_restore = true;
    struct queue *filled_the_limit = NULL, *restored = NULL;
    FOR_EACH (link, &polled_queues) {
        struct queue *queue = OWNER(link, struct queue, polled);
        for (int taken = 0; taken < ENTRIES_PER_TURN && has_entry(queue) && may_take(queue); taken++) {
            if (!take_entry(queue, &may_restore))
                break;
            queue->last_used = loop_time;
            took = true;
            if (!account_room(queue->client, RESOURCE_JOBS))
                filled_the_limit = queue;
        }
        if (!may_restore && !restored)
            restored = queue;
        if (loop_time - queue->last_used > POLL_UNUSED_NS)
            try_to_stop(queue);
    }
    /* Other queues get the next room, and the next plan restored. */
    poll_last(filled_the_limit);
    poll_last(restored);
    return took;
}

/* A ring held back by a limit stays polled: only a job's end makes room, and that wakes the worker. */
bool ring_server_stop_all(void) {
    FOR_EACH (link, &polled_queues) {
        struct queue *queue = OWNER(link, struct queue, polled);
        if (!try_to_stop(queue) && may_take(queue))
            return false;
    }
    return true;
}

static void send_done(struct queue *queue, const struct outcome *outcome) {
    Jm__Error error = JM__ERROR__INIT;
    SET_FIELD(error, code, (Jm__Code)outcome->status);
    error.message = (char *)outcome->cause;
    Jm__Done done = JM__DONE__INIT;
    SET_FIELD(done, ticket, outcome->ticket);
    SET_FIELD(done, queue_ns, outcome->queue_ns);
    SET_FIELD(done, copy_ns, outcome->copy_ns);
    SET_FIELD(done, compute_ns, outcome->compute_ns);
    done.error = outcome->status ? &error : NULL;
    Jm__Reply reply = JM__REPLY__INIT;
    reply.body_case = JM__REPLY__BODY_DONE;
    reply.done = &done;
    queue_send(queue, &reply);
}

static void advise(struct queue *queue) {
    enum wait_manner manner = polled_count < loop_cores      ? WAIT_SPINNING
                              : polled_count < NAPPING_CROWD ? WAIT_ASLEEP
                                                             : WAIT_NAPPING;
    if (manner != queue->manner)
        atomic_store_explicit(&queue->ring->manner, manner, memory_order_relaxed);
    queue->manner = manner;
}

static void write_completion(struct queue *queue, const struct outcome *outcome) {
    /* The client's next job is likely to follow at once. */
    ring_server_poll(queue);
    advise(queue);
    plan_prefetch_next(queue);
    size_t place = outcome->ticket % QUEUE_DEPTH;
    if (outcome->status)
        snprintf(queue->ring->causes[place], CAUSE_TEXT, "%s", outcome->cause);
    struct ring_completion *completion = &queue->ring->completions[place];
    completion->status = outcome->status;
    completion->queue_ns = outcome->queue_ns;
    completion->copy_ns = outcome->copy_ns;
    completion->compute_ns = outcome->compute_ns;
    atomic_store_explicit(&completion->progress, 0, memory_order_relaxed);
    ring_complete(queue->ring, queue->last_announced = outcome->ticket);
    if (!is_listed(&queue->announced))
        list_append(&announced_queues, &queue_hold(queue)->announced);
}

void ring_server_wake_sleepers(void) {
    if (!list_is_empty(&announced_queues))
        rings_settle();
    for (struct link *link; (link = list_pop(&announced_queues));) {
        struct queue *queue = OWNER(link, struct queue, announced);
        ring_wake(queue->ring, queue->last_announced);
        queue_release(queue);
    }
}

void ring_server_announce(struct queue *queue, const struct outcome *outcome) {
    if (queue->ring)
        write_completion(queue, outcome);
    else
        send_done(queue, outcome);
    if (queue->watcher >= 0)
        send(queue->watcher, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ring_server_show_progress(struct queue *queue, uint64_t ticket, float progress) {
    if (queue->ring)
        atomic_store_explicit(&queue->ring->completions[ticket % QUEUE_DEPTH].progress,
                              (uint32_t)(progress * PROGRESS_SCALE), memory_order_relaxed);
}
