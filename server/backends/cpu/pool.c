/* There are no locks. A job with a slice in flight has a seat, and a thread may look at the job only while it
 * holds one of the seat's lanes. Threads serve the seat with the earliest deadline, so a short job goes ahead
 * of a long one's slice, but cannot starve it. */
#include "server/backends/cpu/pool.h"

#include <errno.h>
#include <immintrin.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/amx.h"

enum { SEATS = 64, STACK_BYTES = 512 * KIB };
#define SHORT_JOB_NS (200 * MICROSECOND)
#define SPIN_NS (200 * MICROSECOND)
#define COURTESY_NS (3 * MICROSECOND) /* for a lane's usual thread to take it, before others may */
#define CHARGE_NS (20 * MICROSECOND)
#define KEEP_MEMORY_NS (SECOND / 2)

enum lane_state { LANE_STOPPED, LANE_READY, LANE_RUNNING };

struct seat_lane {
    _Alignas(CACHE_LINE) atomic_int state;
};

struct seat {
    _Alignas(CACHE_LINE) _Atomic uint64_t deadline;
    _Atomic uint64_t opened;
    atomic_int width;
    struct seat_lane *lanes;
    struct job *job;

    _Alignas(CACHE_LINE) atomic_int live; /* lanes that are ready or running */
    _Atomic int64_t credit;               /* nanoseconds granted and not yet used */

    /* The event loop's own. */
    _Alignas(CACHE_LINE) struct task *task;
    int slices;
    bool is_short;
    uint64_t expected_end;
};

static struct {
    _Alignas(CACHE_LINE) atomic_uint epoch; /* changes when a thread may have better work to do */
    _Atomic uint64_t taken_seats;
    atomic_bool stopping;
    _Alignas(CACHE_LINE) atomic_int sleepers[2]; /* pollers, and the rest */
    _Alignas(CACHE_LINE) int capacity;
    int pollers, started;
    pthread_t *threads;
    struct seat seats[SEATS];
} pool;

#define FOR_TAKEN_SEATS(seat)                            \
    for (uint64_t left = atomic_load(&pool.taken_seats); \
         left && ((seat) = &pool.seats[__builtin_ctzll(left)]); left &= left - 1)

static bool is_poller(int thread) {
    return thread < pool.pollers;
}

static void wake_threads(bool pollers, int count) {
    if (count > 0 && atomic_load(&pool.sleepers[!pollers]))
        syscall(SYS_futex, &pool.epoch, FUTEX_WAKE_BITSET_PRIVATE, count, NULL, NULL, 1 << !pollers);
}

/* A ready lane of the seat, the thread's own if possible, or -1. */
static int ready_lane(const struct seat *seat, int thread, bool any) {
    int width = atomic_load(&seat->width);
    for (int i = 0; i < (any ? width : thread < width); i++) {
        int lane = (thread + i) % width;
        if (atomic_load(&seat->lanes[lane].state) == LANE_READY)
            return lane;
    }
    return -1;
}

/* The most urgent seat that is due before `deadline` and has a ready lane. `passed_over` is set if some seat
 * is so new that its lanes were left for their usual threads. */
static struct seat *find_work(int thread, uint64_t deadline, int *lane, bool *passed_over) {
    struct seat *best = NULL, *seat;
    FOR_TAKEN_SEATS(seat) {
        uint64_t due = atomic_load(&seat->deadline);
        if (due >= deadline)
            continue;
        int found = ready_lane(seat, thread, false);
        if (found < 0 && passed_over && now_ns() < atomic_load(&seat->opened) + COURTESY_NS)
            *passed_over = true;
        else if (found < 0)
            found = ready_lane(seat, thread, true);
        if (found >= 0) {
            best = seat;
            *lane = found;
            deadline = due;
        }
    }
    return best;
}

/* While every core computes, the event loop may be late with the next slice. A job alone does not wait. */
static int64_t overdraft(void) {
    uint64_t taken = atomic_load(&pool.taken_seats);
    return taken & (taken - 1) ? 0 : 2 * (int64_t)SLICE_NS;
}

/* Lanes run side by side, so each pays its share of the time. Returns whether any credit is left. */
static bool charge(struct seat *seat, uint64_t ns) {
    int64_t cost = (int64_t)ns / atomic_load(&seat->live);
    int64_t before = atomic_fetch_sub(&seat->credit, cost);
    if (before > (int64_t)SLICE_NS && before - cost <= (int64_t)SLICE_NS)
        worker_wake(); /* the first of two slices has ended */
    return before + overdraft() > cost;
}

/* `seen` is the epoch from before the thread chose this lane. */
static void run_lane(struct seat *seat, int index, int thread, unsigned seen, struct workspace *workspace) {
    struct lane *lane = &seat->job->lanes[index];
    uint64_t charged = now_ns();
    bool has_credit = atomic_load(&seat->credit) + overdraft() > 0, gives_way = false;
    while (has_credit && !gives_way && job_pass(seat->job, lane, workspace)) {
        uint64_t now = now_ns();
        if (now - charged < CHARGE_NS)
            continue;
        has_credit = charge(seat, now - charged);
        charged = now;
        unsigned epoch = atomic_load(&pool.epoch);
        gives_way =
            has_credit && epoch != seen && find_work(thread, atomic_load(&seat->deadline), &(int){0}, NULL);
        seen = epoch;
    }
    job_leave(seat->job, lane, workspace);
    atomic_fetch_sub(&seat->credit, (int64_t)(now_ns() - charged) / atomic_load(&seat->width));
    atomic_store(&seat->lanes[index].state, gives_way ? LANE_READY : LANE_STOPPED);
    if (!gives_way && atomic_fetch_sub(&seat->live, 1) == 1)
        worker_wake();
}

/* Returns false if the time passed with no change of epoch. */
static bool sleep_until(int thread, unsigned seen, uint64_t deadline) {
    bool other = !is_poller(thread);
    struct timespec time = timespec_of(deadline);
    atomic_fetch_add(&pool.sleepers[other], 1);
    long result = syscall(SYS_futex, &pool.epoch, FUTEX_WAIT_BITSET_PRIVATE, seen,
                          deadline == FOREVER ? NULL : &time, NULL, 1 << other);
    atomic_fetch_sub(&pool.sleepers[other], 1);
    return result == 0 || errno != ETIMEDOUT;
}

static void wait_for_work(int thread, unsigned seen, uint64_t idle_since, struct workspace *workspace) {
    while (is_poller(thread) && now_ns() - idle_since < SPIN_NS) {
        for (int i = 0; i < 256; i++) {
            if (atomic_load(&pool.epoch) != seen)
                return;
            _mm_pause();
        }
        sched_yield();
    }
    amx_rest();
    if ((workspace->scratch || workspace->sums) && sleep_until(thread, seen, idle_since + KEEP_MEMORY_NS))
        return;
    workspace_empty(workspace);
    sleep_until(thread, seen, FOREVER);
}

static void *serve(void *index) {
    int thread = (int)(intptr_t)index;
    struct workspace workspace = {0};
    uint64_t idle_since = now_ns();
    for (;;) {
        unsigned seen = atomic_load(&pool.epoch);
        if (atomic_load(&pool.stopping))
            break;
        int lane = 0, ready = LANE_READY;
        bool passed_over = false;
        struct seat *seat = find_work(thread, FOREVER, &lane, &passed_over);
        if (!seat && !passed_over) {
            wait_for_work(thread, seen, idle_since, &workspace);
        } else if (seat && atomic_compare_exchange_strong(&seat->lanes[lane].state, &ready, LANE_RUNNING)) {
            run_lane(seat, lane, thread, seen, &workspace);
            idle_since = now_ns();
        }
    }
    workspace_empty(&workspace);
    amx_rest();
    return NULL;
}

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
    atomic_store(&pool.stopping, true);
    atomic_fetch_add(&pool.epoch, 1);
    wake_threads(true, INT_MAX);
    wake_threads(false, INT_MAX);
    while (pool.started > 0)
        pthread_join(pool.threads[--pool.started], NULL);
    atomic_store(&pool.stopping, false);
    free(pool.threads);
    free(pool.seats[0].lanes);
}

/* Fewer threads than wanted still do all the work. */
static int start_threads(int wanted) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (pool.started < wanted && !error) {
        void *index = (void *)(intptr_t)pool.started; // NOLINT(performance-no-int-to-ptr): only a number
        error = pthread_create(&pool.threads[pool.started], &attributes, serve, index);
        if (!error)
            pthread_setname_np(pool.threads[pool.started++], "jm-compute");
    }
    pthread_attr_destroy(&attributes);
    return error;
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

/* One slice for each thread to run, and one to follow it. Short jobs are counted apart from long ones. */
bool pool_has_room(const struct task *task, const struct schedule *schedule) {
    bool is_short = expected_ns(schedule) < SHORT_JOB_NS;
    if (task->slices_running >= (expected_ns(schedule) < SLICE_NS / 2 ? 1 : 2))
        return false;
    int queued = 0;
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        queued += seat->is_short == is_short ? seat->slices * seat->width : 0;
    }
    return queued < 2 * pool.capacity && (task->slices_running || ~atomic_load(&pool.taken_seats));
}

int pool_demand(uint64_t *expected_end) {
    int demand = 0;
    struct seat *seat;
    *expected_end = 0;
    FOR_TAKEN_SEATS(seat) {
        demand += seat->width;
        *expected_end = MAX(*expected_end, seat->expected_end);
    }
    return demand;
}

static struct seat *take_seat(struct task *task, struct job *job, uint64_t now) {
    int index = __builtin_ctzll(~atomic_load(&pool.taken_seats));
    struct seat *seat = &pool.seats[index];
    uint64_t expected = expected_ns(job->schedule);
    seat->task = task;
    seat->job = job;
    seat->is_short = expected < SHORT_JOB_NS;
    seat->slices = 0;
    atomic_store(&seat->width, job->schedule->threads);
    atomic_store(&seat->credit, 0);
    atomic_store(&seat->opened, now);
    atomic_store(&seat->deadline, now + MIN(expected, SLICE_NS));
    atomic_fetch_or(&pool.taken_seats, UINT64_C(1) << index);
    return seat;
}

/* Returns how many lanes it made ready. */
static int resume_lanes(struct seat *seat) {
    int resumed = 0;
    for (int i = 0; i < seat->job->schedule->threads; i++) {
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

jm_status pool_grant(struct task *task, struct job *job, struct failure *failure) {
    uint64_t now = now_ns(), unused;
    struct seat *seat = seat_of(task);
    int others = pool_demand(&unused) - (seat ? seat->width : 0);
    int wanted = MIN(others + job->schedule->threads, pool.capacity);
    int error = pool.started < wanted ? start_threads(wanted) : 0;
    if (pool.started == 0) {
        errno = error;
        return FAIL_ERRNO(failure, "starting a thread");
    }
    if (!seat)
        seat = take_seat(task, job, now);
    seat->slices++;
    seat->expected_end = now + expected_ns(job->schedule);
    atomic_fetch_add(&seat->credit, SLICE_NS);
    if (resume_lanes(seat) == 0)
        return JM_OK;
    atomic_fetch_add(&pool.epoch, 1);
    int awake = MIN(pool.started, pool.pollers) - atomic_load(&pool.sleepers[0]);
    wake_threads(true, wanted - awake);
    wake_threads(false, wanted > pool.pollers ? INT_MAX : 0);
    return JM_OK;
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
    atomic_fetch_and(&pool.taken_seats, ~(UINT64_C(1) << (seat - pool.seats)));
    for (int i = 0; i < slices; i++)
        slice_finished(task, 0, used / slices, NULL);
}

void pool_poll(void) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        poll_seat(seat);
    }
}
