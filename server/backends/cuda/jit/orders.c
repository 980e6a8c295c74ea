#include "server/backends/cuda/jit/orders.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hash.h"
#include "server/backends/cuda/thread_pool.h"
#include "server/log.h"

enum { CORES_PER_THREAD = 3, MANY_USES = 16, USUAL_MODULE_BYTES = 64 << 10 };

struct order {
    struct link link; /* until it is compiled; later callers find the module itself */
    struct pool_work work;
    int holders; /* the pool is one, until it has finished */
    enum priority priority;
    atomic_int uses; /* of the interpreter in its place */
    struct entry entry;
    int operand_count, arch;
    uint64_t hash;
    struct module *module;
    _Atomic(CUfunction) function;
    char program[];
};

static struct thread_pool pool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link unfinished = LIST_OF(unfinished);

jm_status orders_open(struct failure *failure) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores))
        return FAIL_ERRNO(failure, "counting the cores");
    return thread_pool_open(&pool, MAX(CPU_COUNT(&cores) / CORES_PER_THREAD, 1), failure);
}

void orders_close(void) {
    thread_pool_close(&pool);
}

/* With the lock held. */
static void let_go(struct order *order, int holders) {
    if ((order->holders -= holders))
        return;
    list_remove(&order->link);
    module_release(order->module);
    free(order);
}

static void fulfil(struct pool_work *work) {
    struct order *order = OWNER(work, struct order, work);
    struct compilation compilation = {&order->entry, order->program, order->operand_count, order->arch};
    struct failure failure;
    CUfunction function;
    if (find_function(&compilation, true, &order->module, &function, &failure))
        log_line(LOG_WARNING, "a program stays interpreted: %s", failure.text);
    else
        order->function = function;
    pthread_mutex_lock(&lock);
    list_remove(&order->link);
    let_go(order, 1);
    pthread_mutex_unlock(&lock);
}

static struct order *find(const struct compilation *compilation, uint64_t hash) {
    const struct entry *entry = compilation->entry;
    FOR_EACH (order, struct order, link, &unfinished)
        if (order->hash == hash && order->operand_count == compilation->operand_count &&
            strcmp(order->entry.file, entry->file) == 0 && strcmp(order->entry.name, entry->name) == 0 &&
            strcmp(order->entry.arguments, entry->arguments) == 0 &&
            strcmp(order->program, compilation->program) == 0)
            return order;
    return NULL;
}

static struct order *create(const struct compilation *compilation, uint64_t hash, enum priority priority) {
    size_t size = strlen(compilation->program) + 1;
    struct order *order = malloc(sizeof *order + size);
    if (!order)
        return NULL;
    *order = (struct order){.holders = 1,
                            .priority = priority,
                            .entry = *compilation->entry,
                            .operand_count = compilation->operand_count,
                            .arch = compilation->arch,
                            .hash = hash};
    memcpy(order->program, compilation->program, size);
    list_append(&unfinished, &order->link);
    thread_pool_add(&pool, &order->work, fulfil, priority);
    return order;
}

/* With the lock held. */
static void raise_priority(struct order *order, enum priority priority) {
    if (priority < order->priority && thread_pool_withdraw(&pool, &order->work))
        thread_pool_add(&pool, &order->work, fulfil, order->priority = priority);
}

struct order *order_place(const struct compilation *compilation, bool is_needed) {
    enum priority priority = is_needed ? PRIORITY_MIDDLE : PRIORITY_LOW;
    uint64_t hash = hash_text(0, compilation->program);
    pthread_mutex_lock(&lock);
    struct order *order = find(compilation, hash);
    order = order ? order : create(compilation, hash, priority);
    if (order) {
        raise_priority(order, priority);
        order->holders++;
    }
    pthread_mutex_unlock(&lock);
    return order;
}

void order_note_use(struct order *order) {
    if (order->uses >= MANY_USES || ++order->uses < MANY_USES)
        return;
    pthread_mutex_lock(&lock);
    raise_priority(order, PRIORITY_HIGH);
    pthread_mutex_unlock(&lock);
}

CUfunction order_function(const struct order *order) {
    return order->function;
}

void order_release(struct order *order) {
    if (!order)
        return;
    pthread_mutex_lock(&lock);
    let_go(order, 1 + (order->holders == 2 && thread_pool_withdraw(&pool, &order->work)));
    pthread_mutex_unlock(&lock);
}

size_t order_bytes(const struct order *order) {
    if (!order)
        return 0;
    pthread_mutex_lock(&lock);
    size_t share = (sizeof *order + strlen(order->program) + USUAL_MODULE_BYTES) / order->holders;
    pthread_mutex_unlock(&lock);
    return share;
}
