#include "server/backends/cpu/job.h"

#include <stdlib.h>
#include <string.h>

#include "server/backends/cpu/host.h"

enum { SCRATCH_MAPPING = 2 * MIB };
_Static_assert(sizeof(struct scratch) <= SCRATCH_MAPPING, "a thread's scratch is one huge page");

/* Passes are planned to be shorter than the first. One that has paused is slow, and pauses more often. */
#define PASS_NS (3 * MILLISECOND)
#define RESUMED_PASS_NS MILLISECOND

const struct failure bad_index = {JM_ERROR_INVALID, BAD_INDEX};

static atomic_int_fast64_t scratch_room; /* in mappings */

void jobs_open(uint64_t budget_bytes) {
    scratch_room = (int64_t)(budget_bytes / SCRATCH_MAPPING);
}

static void drop_scratch(struct lane *lane) {
    if (!lane->scratch)
        return;
    pages_unmap(lane->scratch, SCRATCH_MAPPING);
    lane->scratch = NULL;
    scratch_room++;
}

struct job *job_new(const struct work *work, const struct schedule *schedule) {
    size_t lanes_end = sizeof(struct job) + schedule->threads * sizeof(struct lane);
    size_t header = round_up((int64_t)(lanes_end + schedule->counters * sizeof(atomic_int)), CACHE_LINE);
    size_t states = header + schedule->shared_bytes;
    struct job *job = aligned_alloc(CACHE_LINE, states + schedule->threads * schedule->state_bytes);
    if (!job)
        return NULL;
    memset(job, 0, header);
    job->work = *work;
    job->work.counters = (atomic_int *)((char *)job + lanes_end);
    job->work.shared = (char *)job + header;
    job->work.met_bad_index = &job->met_bad_index;
    job->schedule = *schedule;
    int64_t share = schedule->items / schedule->threads, longer = schedule->items % schedule->threads;
    for (int i = 0; i < schedule->threads; i++) {
        int64_t first = i * share + MIN(i, longer);
        atomic_init(&job->lanes[i].next_item, first);
        job->lanes[i].end_item = first + share + (i < longer);
        job->lanes[i].range = i;
        job->lanes[i].cursor.state = (char *)job + states + i * schedule->state_bytes;
    }
    return job;
}

void job_free(struct job *job) {
    for (int i = 0; i < job->schedule.threads; i++) {
        pages_unmap(job->lanes[i].cursor.sums, SUMS_BYTES);
        drop_scratch(&job->lanes[i]);
    }
    free(job);
}

static bool claim_item(struct job *job, struct lane *lane) {
    int lanes = job->schedule.threads;
    int ranges = job->schedule.items == lanes ? 1 : lanes; /* otherwise a late lane still has its one item */
    for (int tried = 0; tried < ranges; tried++, lane->range = (lane->range + 1) % lanes) {
        struct lane *owner = &job->lanes[lane->range];
        if (atomic_load(&owner->next_item) >= owner->end_item)
            continue;
        lane->cursor.item = atomic_fetch_add(&owner->next_item, 1);
        lane->cursor.pass = 0;
        if (lane->cursor.item < owner->end_item)
            return true;
    }
    return false;
}

static bool provide_memory(const struct job *job, struct lane *lane, struct workspace *workspace) {
    if (!workspace->scratch && !lane->scratch)
        workspace->scratch = pages_map(SCRATCH_MAPPING, true);
    if (job->schedule.needs_sums && !lane->cursor.sums) {
        lane->cursor.sums = workspace->sums ? workspace->sums : pages_map(SUMS_BYTES, true);
        workspace->sums = NULL;
    }
    return (workspace->scratch || lane->scratch) && (lane->cursor.sums || !job->schedule.needs_sums);
}

bool job_pass(struct job *job, struct lane *lane, struct workspace *workspace) {
    if (!provide_memory(job, lane, workspace))
        atomic_store(&job->out_of_memory, true);
    lane->has_ended = atomic_load(&job->out_of_memory) || atomic_load(&job->met_bad_index) ||
                      (lane->item_share == 0 && !claim_item(job, lane));
    if (lane->has_ended)
        return false;
    double share = run_pass(&job->work, &lane->cursor, lane->scratch ? lane->scratch : workspace->scratch,
                            lane->cursor.actions_done ? RESUMED_PASS_NS : PASS_NS);
    if (!lane->cursor.actions_done)
        drop_scratch(lane);
    atomic_store_explicit(&lane->items_done, lane->items_done + share - lane->item_share,
                          memory_order_relaxed);
    lane->item_share = share < 1 ? share : 0;
    return true;
}

static bool keep_scratch(struct lane *lane, struct workspace *workspace) {
    int_fast64_t room = scratch_room;
    while (room > 0 && !atomic_compare_exchange_weak(&scratch_room, &room, room - 1))
        continue;
    if (room > 0) {
        lane->scratch = workspace->scratch;
        workspace->scratch = NULL;
    }
    return room > 0;
}

void job_leave(struct job *job, struct lane *lane, struct workspace *workspace) {
    while (lane->cursor.actions_done && !lane->scratch && !lane->has_ended && !keep_scratch(lane, workspace))
        job_pass(job, lane, workspace);
    if (lane->item_share != 0 || !lane->cursor.sums)
        return;
    pages_unmap(workspace->sums, SUMS_BYTES);
    workspace->sums = lane->cursor.sums;
    lane->cursor.sums = NULL;
}

const struct failure *job_failure(const struct job *job) {
    static const struct failure no_memory = {JM_ERROR_NO_MEMORY, "out of host memory"};
    return job->out_of_memory ? &no_memory : job->met_bad_index ? &bad_index : NULL;
}

double job_progress(const struct job *job) {
    double done = 0;
    for (int i = 0; i < job->schedule.threads; i++)
        done += job->lanes[i].items_done;
    return done / (double)job->schedule.items;
}

void workspace_empty(struct workspace *workspace) {
    pages_unmap(workspace->scratch, SCRATCH_MAPPING);
    pages_unmap(workspace->sums, SUMS_BYTES);
    *workspace = (struct workspace){0};
}

bool job_has_ended(const struct job *job) {
    for (int i = 0; i < job->schedule.threads; i++) {
        if (!job->lanes[i].has_ended)
            return false;
    }
    return true;
}
