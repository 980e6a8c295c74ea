#include "server/backends/cpu/pool.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "server/backends/cpu/threads.h"

#define SHORT_JOB_NS (200 * MICROSECOND)
enum { MOST_BRIEF_FAULTS = 16384 };

bool pool_open(int threads, int pollers) {
    pool.capacity = threads;
    pool.pollers = pollers;
    pool.threads = calloc(threads, sizeof *pool.threads);
    struct seat_lane *lanes = aligned_alloc(CACHE_LINE, (size_t)SEATS * threads * sizeof *lanes);
    for (int i = 0; lanes && i < SEATS * threads; i++)
        atomic_init(&lanes[i].state, LANE_STOPPED);
    for (int i = 0; lanes && i < SEATS; i++)
        pool.seats[i].lanes = lanes + (ptrdiff_t)i * threads;
    return pool.threads && lanes;
}

void pool_close(void) {
    threads_stop();
    free(pool.threads);
    free(pool.seats[0].lanes);
}

static uint64_t expected_ns(const struct schedule *schedule) {
    return (uint64_t)fmin(schedule->seconds * 1e9, 2.0 * SLICE_NS);
}

static struct seat *seat_of(const struct task *task) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        if (seat->task == task)
            return seat;
    }
    return NULL;
}

static bool some_line_is_overdue(void) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        if (atomic_load(&seat->is_overdue))
            return true;
    }
    return false;
}

/* Overdue lines take no room, so while there is one, no more may come about. */
static bool is_brief(const struct task *task, const struct schedule *schedule) {
    return !task->slices_started && expected_ns(schedule) < SLICE_NS / 2 &&
           schedule->faults <= MOST_BRIEF_FAULTS && !some_line_is_overdue();
}

/* One slice for each thread to run, and one to follow it. Short jobs are counted apart from long ones. */
static bool has_room_among(bool is_short) {
    int queued = 0;
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        if (seat->is_short == is_short && !atomic_load(&seat->is_overdue))
            queued += (seat->is_line ? 1 : seat->slices) * seat->widest;
    }
    return queued < 2 * pool.capacity;
}

/* A whole line is no longer than a slice, and then its queue waits for its turn again. */
static bool can_join(const struct seat *seat, const struct schedule *schedule) {
    if (!seat || !seat->is_line || seat->slices == LONGEST_LINE || atomic_load(&seat->has_failed))
        return false;
    /* A bad index fails only its own client, though the steps behind it may be others' too. */
    if (seat->task->problem->features & FEATURE_TAKE)
        return false;
    uint64_t total = seat->expected_ns + expected_ns(schedule);
    return total <= SLICE_NS && (!seat->is_short || total < SHORT_JOB_NS || has_room_among(false));
}

enum admission pool_admission(const struct task *task, const struct schedule *schedule) {
    const bool is_whole = is_brief(task, schedule);
    if (task->previous)
        return is_whole && can_join(seat_of(task->previous), schedule) ? ADMIT_WHOLE : ADMIT_LATER;
    if (task->slices_running >= (expected_ns(schedule) < SLICE_NS / 2 ? 1 : 2) ||
        !has_room_among(expected_ns(schedule) < SHORT_JOB_NS) ||
        !(task->slices_running || ~atomic_load(&pool.taken_seats)))
        return ADMIT_LATER;
    return is_whole ? ADMIT_WHOLE : ADMIT_SLICE;
}

int pool_demand(uint64_t *expected_end) {
    int demand = 0;
    struct seat *seat;
    *expected_end = 0;
    FOR_TAKEN_SEATS(seat) {
        demand += seat->widest;
        *expected_end = MAX(*expected_end, seat->expected_end);
    }
    return demand;
}

static struct seat *take_seat(struct job *job, bool is_line, uint64_t now) {
    int index = __builtin_ctzll(~atomic_load(&pool.taken_seats));
    struct seat *seat = &pool.seats[index];
    uint64_t expected = expected_ns(&job->schedule);
    seat->job = job;
    seat->is_line = is_line;
    seat->is_short = expected < SHORT_JOB_NS;
    seat->slices = seat->reported = seat->opened_count = 0;
    seat->expected_ns = seat->expected_end = 0;
    seat->widest = job->schedule.threads;
    atomic_store_explicit(&seat->has_failed, false, memory_order_relaxed);
    atomic_store_explicit(&seat->is_overdue, false, memory_order_relaxed);
    atomic_store(&seat->width, job->schedule.threads);
    atomic_store(&seat->credit, 0);
    atomic_store(&seat->opened, now);
    atomic_store(&seat->deadline, now + MIN(expected, SLICE_NS));
    atomic_fetch_or(&pool.taken_seats, UINT64_C(1) << index);
    return seat;
}

/* Returns how many lanes it made ready. */
static int resume_lanes(struct seat *seat) {
    int resumed = 0;
    for (int i = 0; i < seat->job->schedule.threads; i++) {
        if (seat->slices > 1 && atomic_load(&seat->lanes[i].state) != LANE_STOPPED)
            continue;
        if (seat->job->lanes[i].has_ended)
            continue;
        atomic_fetch_add(&seat->live, 1);
        atomic_store_explicit(&seat->lanes[i].state, LANE_READY, memory_order_release);
        resumed++;
    }
    return resumed;
}

static void join_line(struct seat *seat, struct job *job, int demand, uint64_t now) {
    const uint64_t expected = expected_ns(&job->schedule);
    seat->line[seat->slices++] =
        (struct entrant){seat->task, job, expected, demand, .ends_run = seat->task->ends_run};
    seat->widest = MAX(seat->widest, job->schedule.threads);
    seat->expected_ns += expected;
    seat->expected_end = MAX(seat->expected_end, now) + expected;
    seat->is_short = seat->expected_ns < SHORT_JOB_NS;
    if (atomic_fetch_add(&seat->unended, 1) == 0)
        line_open_next(seat);
}

jm_status pool_grant(struct task *task, struct job *job, enum admission admission, struct failure *failure) {
    uint64_t now = now_ns(), unused;
    struct seat *seat = seat_of(task->previous ? task->previous : task);
    int others = pool_demand(&unused) - (seat ? seat->widest : 0);
    int demand = MIN(others + job->schedule.threads, pool.capacity);
    int error = pool.started < demand ? threads_start(demand) : 0;
    if (pool.started == 0) {
        errno = error;
        return FAIL_ERRNO(failure, "starting a thread");
    }
    if (!seat)
        seat = take_seat(job, admission == ADMIT_WHOLE, now);
    seat->task = task;
    if (seat->is_line) {
        join_line(seat, job, demand, now);
        return JM_OK;
    }
    seat->slices++;
    seat->expected_end = now + expected_ns(&job->schedule);
    atomic_fetch_add(&seat->credit, SLICE_NS);
    if (resume_lanes(seat))
        threads_rouse(demand);
    return JM_OK;
}

static void free_seat(const struct seat *seat) {
    atomic_fetch_and(&pool.taken_seats, ~(UINT64_C(1) << (seat - pool.seats)));
}

static void poll_line(struct seat *seat) {
    for (int ended = seat->slices - atomic_load(&seat->unended); seat->reported < ended; seat->reported++) {
        const struct entrant *entrant = &seat->line[seat->reported];
        uint64_t used = (seat->reported ? entrant[-1].credit : 0) - entrant->credit;
        slice_finished(entrant->task, 0, used, job_failure(entrant->job));
    }
    if (seat->reported == seat->slices)
        free_seat(seat);
}

static void poll_seat(struct seat *seat) {
    bool has_stopped = atomic_load(&seat->live) == 0;
    if (!has_stopped && (seat->slices < 2 || atomic_load(&seat->credit) > (int64_t)SLICE_NS))
        return;
    struct task *task = seat->task;
    if (!has_stopped) {
        seat->slices--;
        atomic_store(&seat->deadline, now_ns() + SLICE_NS);
        atomic_fetch_add(&pool.epoch, 1); /* a job that waited for that slice goes ahead of the next */
        slice_finished(task, 0, SLICE_NS, NULL);
        return;
    }
    int slices = seat->slices;
    uint64_t used = slices * SLICE_NS - atomic_load(&seat->credit);
    free_seat(seat);
    for (int i = 0; i < slices; i++)
        slice_finished(task, 0, used / slices, NULL);
}

void pool_poll(void) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        (seat->is_line ? poll_line : poll_seat)(seat);
    }
}

bool pool_is_writing(const struct memory *memory) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        for (int i = seat->reported; seat->is_line && i < seat->slices; i++) {
            const struct task *task = seat->line[i].task;
            for (uint32_t written = task->problem->program->written; written; written &= written - 1) {
                if (task->memory[__builtin_ctz(written)] == memory)
                    return true;
            }
        }
    }
    return false;
}
