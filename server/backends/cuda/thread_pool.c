#include "server/backends/cuda/thread_pool.h"

#include <errno.h>

#include "server/backends/cuda/device.h"

static struct link *take_first(struct thread_pool *pool) {
    struct link *link = NULL;
    for (int i = 0; i < PRIORITIES && !link; i++)
        link = list_pop(&pool->waiting[i]);
    return link;
}

/* NULL once the pool stops. */
static struct pool_work *await_work(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    struct link *link = NULL;
    while (!pool->stops && !(link = take_first(pool)))
        pthread_cond_wait(&pool->changed, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return link ? OWNER(link, struct pool_work, link) : NULL;
}

static void *serve(void *pool) {
    device_enter();
    for (struct pool_work *work; (work = await_work(pool));)
        work->perform(work);
    return NULL;
}

jm_status thread_pool_open(struct thread_pool *pool, int threads, struct failure *failure) {
    *pool = (struct thread_pool){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    for (int i = 0; i < PRIORITIES; i++)
        list_init(&pool->waiting[i]);
    for (; pool->count < MIN(threads, MOST_POOL_THREADS); pool->count++)
        if ((errno = pthread_create(&pool->threads[pool->count], NULL, serve, pool)))
            return FAIL_ERRNO(failure, "starting a thread");
    return JM_OK;
}

void thread_pool_close(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stops = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    while (pool->count)
        pthread_join(pool->threads[--pool->count], NULL);
}

void thread_pool_add(struct thread_pool *pool, struct pool_work *work, void (*perform)(struct pool_work *),
                     enum priority priority) {
    pthread_mutex_lock(&pool->lock);
    work->perform = perform;
    list_append(&pool->waiting[priority], &work->link);
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

bool thread_pool_withdraw(struct thread_pool *pool, struct pool_work *work) {
    pthread_mutex_lock(&pool->lock);
    bool was_waiting = is_listed(&work->link);
    list_remove(&work->link);
    pthread_mutex_unlock(&pool->lock);
    return was_waiting;
}
