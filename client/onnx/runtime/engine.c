#include "client/onnx/runtime/engine.h"

#include <pthread.h>

#include "client/onnx/operators/operators.h"
#include "kernels/reference/elements.h"

/* The silence is longer than the supervisor takes to replace a worker that hangs. */
enum { SILENCE_MS = 30000, ATTEMPTS = 3 };

/* One connection, and all that is lost with it. */
struct attachment {
    const struct weights *weights;
    unsigned users, generation;
    struct link idle_lanes;

    pthread_mutex_t lock; /* for the rest */
    jm_connection *connection;
    jm_queue *first_queue;
    struct constants {
        jm_buffer *exact, *rounded;
    } * constants;
    size_t constant_count;
};

/* For every engine's attachment, with its users and idle lanes. Nothing slow is done under it. */
static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned generation; /* how many forks led to this process */

static void lock_engines(void) {
    pthread_mutex_lock(&engines_lock);
}

static void unlock_engines(void) {
    pthread_mutex_unlock(&engines_lock);
}

static void in_child_of_fork(void) {
    generation++;
    unlock_engines();
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(lock_engines, unlock_engines, in_child_of_fork);
}

/* A child leaves its parent's alone, since one of the parent's threads may have been changing it. */
static void release(struct attachment *attachment) {
    lock_engines();
    bool is_last = attachment && attachment->generation == generation && !--attachment->users;
    unlock_engines();
    if (!is_last)
        return;
    FOR_EACH (lane, struct lane, link, &attachment->idle_lanes)
        lane_free(lane);
    jm_disconnect(attachment->connection);
    free(attachment->constants);
    free(attachment);
}

static void detach(struct engine *engine, struct attachment *attachment) {
    lock_engines();
    bool is_current = engine->attachment == attachment;
    if (is_current)
        engine->attachment = NULL;
    unlock_engines();
    if (is_current)
        release(attachment);
}

/* Also takes an idle lane, if there is one. */
static struct attachment *attach(struct engine *engine, struct lane **lane) {
    lock_engines();
    struct attachment *attachment = engine->attachment;
    if ((!attachment || attachment->generation != generation) &&
        (attachment = engine->attachment = malloc(sizeof *attachment)))
        *attachment = (struct attachment){&engine->weights, 1, generation, LIST_OF(attachment->idle_lanes),
                                          .lock = PTHREAD_MUTEX_INITIALIZER};
    struct link *idle = attachment ? list_pop(&attachment->idle_lanes) : NULL;
    *lane = idle ? OWNER(idle, struct lane, link) : NULL;
    if (attachment)
        attachment->users++;
    unlock_engines();
    return attachment;
}

static jm_status upload(jm_queue *queue, const struct weight *weight, jm_type type, jm_buffer **constant,
                        struct failure *failure) {
    void *copy = NULL;
    uint64_t count = weight->size / type_size(weight->type);
    jm_status status = weight->bytes && type == weight->type ? JM_OK : weight_read(weight, &copy, failure);
    if (!status && type != weight->type)
        elements_convert(type, copy, weight->type, copy, count);
    if (!status)
        status = from_libjm(
            jm_buffer_constant(queue, copy ? copy : weight->bytes, count * type_size(type), constant),
            failure);
    free(copy);
    return status;
}

static bool has_room_for_constants(struct attachment *attachment) {
    size_t count = attachment->weights->count, had = attachment->constant_count;
    if (had == count)
        return true;
    struct constants *constants = reallocarray(attachment->constants, count, sizeof *constants);
    if (!constants)
        return false;
    memset(constants + had, 0, (count - had) * sizeof *constants);
    attachment->constants = constants;
    attachment->constant_count = count;
    return true;
}

static jm_status find_weight(void *owner, size_t index, jm_type type, jm_buffer **buffer,
                             struct failure *failure) {
    struct attachment *attachment = owner;
    const struct weight *weight = &attachment->weights->all[index];
    pthread_mutex_lock(&attachment->lock);
    jm_status status = has_room_for_constants(attachment) ? JM_OK : FAIL_NO_MEMORY(failure);
    if (!status) {
        struct constants *both = &attachment->constants[index];
        jm_buffer **constant = type == weight->type ? &both->exact : &both->rounded;
        if (!*constant)
            status = upload(attachment->first_queue, weight, type, constant, failure);
        *buffer = *constant;
    }
    pthread_mutex_unlock(&attachment->lock);
    return status;
}

static jm_status open_lane(const struct engine *engine, struct attachment *attachment, struct lane **opened,
                           struct failure *failure) {
    struct lane *lane = malloc(sizeof *lane);
    if (!lane)
        return FAIL_NO_MEMORY(failure);
    *lane = (struct lane){
        .target = {NULL, engine->precision, engine->multiplies_in_bf16, find_weight, attachment},
        .graphs = LIST_OF(lane->graphs)};
    pthread_mutex_lock(&attachment->lock);
    jm_status status =
        attachment->connection ? JM_OK : jm_connect_or_start(SILENCE_MS, &attachment->connection);
    lane->connection = attachment->connection;
    if (!status)
        status = jm_queue_open(lane->connection, engine->device, &lane->target.queue);
    if (!attachment->first_queue)
        attachment->first_queue = lane->target.queue;
    pthread_mutex_unlock(&attachment->lock);
    if (status)
        free(lane);
    else
        *opened = lane;
    return from_libjm(status, failure);
}

typedef jm_status lane_work(struct lane *lane, const struct call *call, struct failure *failure);

static jm_status with_lane(struct engine *engine, lane_work *work, const struct call *call,
                           struct failure *failure) {
    for (int attempt = 1;; attempt++) {
        struct lane *lane;
        struct attachment *attachment = attach(engine, &lane);
        if (!attachment)
            return FAIL_NO_MEMORY(failure);
        jm_status status = lane ? JM_OK : open_lane(engine, attachment, &lane, failure);
        if (!status) {
            status = work(lane, call, failure);
            lock_engines();
            list_insert_after(&attachment->idle_lanes, &lane->link);
            unlock_engines();
        }
        bool is_lost = status == JM_ERROR_DEVICE_LOST || status == JM_ERROR_NO_DAEMON;
        if (is_lost || status == JM_PENDING) /* a silent daemon may yet write to the lane's memory */
            detach(engine, attachment);
        release(attachment);
        if (!is_lost || attempt == ATTEMPTS)
            return status;
    }
}

static jm_status load_weights(struct lane *lane, const struct call *call, struct failure *failure) {
    const struct model *model = call->model;
    jm_status status = JM_OK;
    for (const struct node *node = model->nodes; node < model->nodes + model->node_count; node++) {
        for (size_t i = 0; !status && i < node->input_count; i++) {
            if (!node->inputs[i] || node->inputs[i]->constant.origin != WEIGHT)
                continue;
            struct value weight = node->inputs[i]->constant;
            jm_type type =
                i < 2 && is_product(node->operation) ? factor_type(&lane->target, weight.type) : weight.type;
            status = find_weight(lane->target.owner, weight.index, type, &(jm_buffer *){NULL}, failure);
        }
    }
    return status;
}

jm_status engine_load(struct engine *engine, const struct model *model, struct failure *failure) {
    return with_lane(engine, load_weights, &(struct call){.model = model}, failure);
}

jm_status engine_run(struct engine *engine, const struct call *call, struct failure *failure) {
    return with_lane(engine, lane_run, call, failure);
}

void engine_free(struct engine *engine) {
    release(engine->attachment);
    weights_free(&engine->weights);
}
