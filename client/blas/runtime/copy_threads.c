#include "client/blas/runtime/copy_threads.h"

#include <emmintrin.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "client/blas/runtime/environment.h"
#include "client/blas/runtime/settings.h"
#include "proto/clock.h"

/* More threads than this find no more memory bandwidth. */
enum { MOST_THREADS = 16 };

/* A call's tasks follow each other closely, and waking a thread takes a good part of one. */
#define LINGER_NS MILLISECOND
#define LAST_SHARE_NS (200 * MICROSECOND)

static struct crew {
    sem_t wakes, finished;
    int helpers;
    atomic_int sleepers; /* for whom `wakes` has not been posted */
    /* Whoever has claimed a share may read these three. */
    copy_threads_task *task;
    const void *argument;
    int shares;
    atomic_int unclaimed, unfinished;
    atomic_uint exceptions;
} crew;

int copy_threads_size(void) {
    int cores = settings.cores - settings.cores / 8; /* the daemon needs some too */
    return cores < MOST_THREADS ? cores : MOST_THREADS;
}

static bool take_share(void) {
    for (int left = crew.unclaimed; left > 0;)
        if (atomic_compare_exchange_weak(&crew.unclaimed, &left, left - 1)) {
            crew.task(crew.argument, crew.shares - left, crew.shares);
            crew.exceptions |= exceptions_take();
            if (--crew.unfinished == 0)
                sem_post(&crew.finished);
            return true;
        }
    return false;
}

/* A helper that dozes off just as a task is posted misses it, and the others do its part. */
static void *help(void *unused) {
    pthread_setname_np(pthread_self(), "jmblas-copy");
    environment_swap(DEFAULT_ENVIRONMENT);
    for (;;) {
        for (uint64_t active = now_ns(); now_ns() - active < LINGER_NS;)
            if (take_share())
                active = now_ns();
            else
                sched_yield();
        crew.sleepers++;
        sem_wait(&crew.wakes);
    }
    return unused;
}

/* The program's signals go to its own threads. If a helper cannot start, the others do its part. */
static void hire(int helpers) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    while (crew.helpers < helpers && pthread_create(&thread, NULL, help, NULL) == 0) {
        pthread_detach(thread);
        crew.helpers++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void copy_threads_run(copy_threads_task *task, const void *argument, int shares) {
    if (!shares)
        return;
    crew.task = task;
    crew.argument = argument;
    crew.shares = shares;
    crew.unfinished = shares;
    crew.unclaimed = shares;
    int wanted = (shares < copy_threads_size() ? shares : copy_threads_size()) - 1;
    if (crew.helpers < wanted)
        hire(wanted);
    for (; crew.helpers - crew.sleepers < wanted && crew.sleepers > 0; crew.sleepers--)
        sem_post(&crew.wakes);
    while (take_share())
        continue;
    for (uint64_t idle = now_ns(); crew.unfinished > 0 && now_ns() - idle < LAST_SHARE_NS;)
        _mm_pause();
    while (sem_wait(&crew.finished))
        continue;
    exceptions_flag(atomic_exchange(&crew.exceptions, 0));
}

void copy_threads_reset(void) {
    crew = (struct crew){0};
    sem_init(&crew.wakes, 0, 0);
    sem_init(&crew.finished, 0, 0);
}
