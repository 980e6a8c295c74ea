/* What the event loop (pool.c) shares with the threads (threads.c). There are no locks. A job with a slice in
 * flight has a seat, and a thread may look at the job only while it holds one of the seat's lanes.
 *
 * Brief jobs of one queue share a seat, as a line. Each is a single slice, and the thread that ends one opens
 * the next, so that nobody sleeps between them. */
#pragma once

#include <pthread.h>

#include "server/backends/cpu/job.h"
#include "server/worker/backend.h"

enum { SEATS = 64, LONGEST_LINE = 64 };

enum lane_state { LANE_STOPPED, LANE_READY, LANE_RUNNING };

struct seat_lane {
    _Alignas(CACHE_LINE) atomic_int state;
};

/* A job in a line. */
struct entrant {
    struct task *task;
    struct job *job;
    uint64_t expected_ns;
    int demand;     /* for threads, by all seats, when it joined */
    bool ends_run;  /* so the event loop is told at once */
    int64_t credit; /* the seat's when it ended */
};

struct seat {
    _Alignas(CACHE_LINE) _Atomic uint64_t deadline;
    _Atomic uint64_t opened;
    atomic_int width;
    struct seat_lane *lanes;
    struct job *job;
    bool is_line;

    _Alignas(CACHE_LINE) atomic_int live; /* lanes that are ready or running */
    _Atomic int64_t credit;               /* nanoseconds granted and not yet used; a line is granted none */

    /* Of a line. Whoever raises `unended` from 0, or lowers it to more than 0, opens the next. */
    _Alignas(CACHE_LINE) atomic_int unended;
    atomic_bool has_failed, is_overdue;
    int opened_count;

    /* The event loop's own. */
    _Alignas(CACHE_LINE) struct task *task; /* the latest */
    int slices, reported;                   /* in a line, all that have joined; and those known to be over */
    int widest;
    bool is_short;
    uint64_t expected_ns, expected_end;
    struct entrant line[LONGEST_LINE];
};

extern struct pool {
    _Alignas(CACHE_LINE) atomic_uint epoch; /* changes when a thread may have better work to do */
    _Atomic uint64_t taken_seats;
    atomic_bool stopping;
    _Alignas(CACHE_LINE) atomic_int sleepers[2]; /* pollers, and the rest */
    _Alignas(CACHE_LINE) int capacity;
    int pollers;
    atomic_int started;
    pthread_t *threads;
    struct seat seats[SEATS];
} pool;

#define FOR_TAKEN_SEATS(seat)                            \
    for (uint64_t left = atomic_load(&pool.taken_seats); \
         left && ((seat) = &pool.seats[__builtin_ctzll(left)]); left &= left - 1)

/* Fewer threads than wanted still do all the work. Returns an errno, or 0. */
int threads_start(int wanted);
void threads_stop(void);

/* Lanes have become ready, and this many threads have work in all. */
void threads_rouse(int demand);

void line_open_next(struct seat *seat);
