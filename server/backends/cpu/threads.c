/* Threads serve the seat with the earliest deadline, so a short job goes ahead of a long one's slice, but
 * cannot starve it. */
#include "server/backends/cpu/threads.h"

#include <errno.h>
#include <immintrin.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/amx.h"

enum { STACK_BYTES = 512 * KIB };
#define SPIN_NS (200 * MICROSECOND)
#define COURTESY_NS (3 * MICROSECOND) /* for a lane's usual thread to take it, before others may */
#define CHARGE_NS (20 * MICROSECOND)
#define KEEP_MEMORY_NS (SECOND / 2)

struct pool pool;

static bool is_poller(int thread) {
    return thread < pool.pollers;
}

static void wake_threads(bool pollers, int count) {
    if (count > 0 && atomic_load(&pool.sleepers[!pollers]))
        syscall(SYS_futex, &pool.epoch, FUTEX_WAKE_BITSET_PRIVATE, count, NULL, NULL, 1 << !pollers);
}

void threads_rouse(int demand) {
    atomic_fetch_add(&pool.epoch, 1);
    int awake = MIN(atomic_load(&pool.started), pool.pollers) - atomic_load(&pool.sleepers[0]);
    wake_threads(true, demand - awake);
    wake_threads(false, demand > pool.pollers ? INT_MAX : 0);
}

/* Returns whether another is waiting. If not, the seat may no longer be touched. */
static bool end_entrant(struct seat *seat) {
    struct entrant *entrant = &seat->line[seat->opened_count - 1];
    const bool ends_run = entrant->ends_run;
    entrant->credit = atomic_load(&seat->credit);
    if (job_failure(entrant->job))
        atomic_store(&seat->has_failed, true);
    const bool has_next = atomic_fetch_sub(&seat->unended, 1) > 1;
    if (ends_run || !has_next)
        worker_wake();
    return has_next;
}

void line_open_next(struct seat *seat) {
    struct entrant *entrant = &seat->line[seat->opened_count++];
    if (atomic_load(&seat->has_failed)) /* for want of memory, and its inputs may not have been written */
        atomic_store(&entrant->job->out_of_memory, true);
    const int width = entrant->job->schedule.threads, demand = entrant->demand;
    const uint64_t now = now_ns();
    struct seat_lane *lanes = seat->lanes;
    seat->job = entrant->job;
    atomic_store(&seat->width, width);
    atomic_store(&seat->live, width);
    atomic_store(&seat->opened, now);
    atomic_store(&seat->deadline, now + (atomic_load(&seat->is_overdue) ? SLICE_NS : entrant->expected_ns));
    for (int i = 0; i < width; i++)
        atomic_store_explicit(&lanes[i].state, LANE_READY, memory_order_release);
    threads_rouse(demand);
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

/* A line cannot be stopped. If it is far slower than was thought, it lets others go ahead after each slice's
 * worth of time. */
static void note_lateness(struct seat *seat, int64_t spent_before, int64_t spent) {
    const int64_t slices = spent / (int64_t)SLICE_NS;
    if (slices < 2 || slices == spent_before / (int64_t)SLICE_NS)
        return;
    atomic_store(&seat->is_overdue, true);
    atomic_store(&seat->deadline, now_ns() + SLICE_NS);
    atomic_fetch_add(&pool.epoch, 1);
    worker_wake();
}

/* Lanes run side by side, so each pays its share of the time. Returns whether they may go on. */
static bool charge(struct seat *seat, uint64_t ns, int lanes) {
    int64_t cost = (int64_t)ns / lanes;
    int64_t before = atomic_fetch_sub(&seat->credit, cost);
    if (seat->is_line)
        note_lateness(seat, -before, cost - before);
    else if (before > (int64_t)SLICE_NS && before - cost <= (int64_t)SLICE_NS)
        worker_wake(); /* the first of two slices has ended */
    return seat->is_line || before + overdraft() > cost;
}

/* `seen` is the epoch from before the thread chose this lane. */
static void run_lane(struct seat *seat, int index, int thread, unsigned seen, struct workspace *workspace) {
    struct lane *lane = &seat->job->lanes[index];
    uint64_t charged = now_ns();
    const bool is_line = seat->is_line;
    bool has_credit = is_line || atomic_load(&seat->credit) + overdraft() > 0, gives_way = false;
    while (has_credit && !gives_way && job_pass(seat->job, lane, workspace)) {
        uint64_t now = now_ns();
        if (now - charged < CHARGE_NS)
            continue;
        has_credit = charge(seat, now - charged, atomic_load(&seat->live));
        charged = now;
        unsigned epoch = atomic_load(&pool.epoch);
        gives_way =
            has_credit && epoch != seen && find_work(thread, atomic_load(&seat->deadline), &(int){0}, NULL);
        seen = epoch;
    }
    job_leave(seat->job, lane, workspace);
    charge(seat, now_ns() - charged, atomic_load(&seat->width));
    atomic_store(&seat->lanes[index].state, gives_way ? LANE_READY : LANE_STOPPED);
    if (gives_way || atomic_fetch_sub(&seat->live, 1) > 1)
        return;
    if (!is_line)
        worker_wake();
    else if (end_entrant(seat))
        line_open_next(seat);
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

static bool some_job_waits_in_line(void) {
    struct seat *seat;
    FOR_TAKEN_SEATS(seat) {
        if (atomic_load(&seat->unended) > 1)
            return true;
    }
    return false;
}

static void wait_for_work(int thread, unsigned seen, uint64_t idle_since, struct workspace *workspace) {
    while ((is_poller(thread) || some_job_waits_in_line()) && now_ns() - idle_since < SPIN_NS) {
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

int threads_start(int wanted) {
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

void threads_stop(void) {
    atomic_store(&pool.stopping, true);
    atomic_fetch_add(&pool.epoch, 1);
    wake_threads(true, INT_MAX);
    wake_threads(false, INT_MAX);
    while (pool.started > 0)
        pthread_join(pool.threads[--pool.started], NULL);
    atomic_store(&pool.stopping, false);
}
