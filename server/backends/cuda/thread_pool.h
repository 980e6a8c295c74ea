/* Threads for work that no job waits for. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "proto/failure.h"
#include "proto/list.h"

enum { MOST_POOL_THREADS = 8 };

enum priority { PRIORITY_HIGH, PRIORITY_MIDDLE, PRIORITY_LOW, PRIORITIES };

struct pool_work {
    struct link link; /* while it waits for a thread */
    void (*perform)(struct pool_work *work);
};

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct link waiting[PRIORITIES];
    bool stops;
    int count;
    pthread_t threads[MOST_POOL_THREADS];
};

jm_status thread_pool_open(struct thread_pool *pool, int threads, struct failure *failure);

/* Waits for the work that has begun, and drops the rest. */
void thread_pool_close(struct thread_pool *pool);

/* Of equal priorities, the earliest begins first. Any thread may call these two. */
void thread_pool_add(struct thread_pool *pool, struct pool_work *work, void (*perform)(struct pool_work *),
                     enum priority priority);

/* True if it had not begun, and now never will. */
bool thread_pool_withdraw(struct thread_pool *pool, struct pool_work *work);
