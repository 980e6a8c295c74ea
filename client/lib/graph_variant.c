/* A plan fixes where each argument lies, its alignment, and each scalar's kind. So the worker has a variant
 * of the graph for each combination that runs have used lately. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "client/lib/graph.h"
#include "client/lib/job_message.h"

enum { KEY_BYTES = JM_MAX_ARGUMENTS * 2 + JM_MAX_RUN_SCALARS * (MAX_NAME_BYTES + 3) };

static struct scalar_kind kind_of(const jm_scalar *scalar) {
    return scalar_kind_of(&scalar->value, scalar_minds_zero(scalar->name));
}

static size_t make_key(const jm_graph *graph, const struct run_values *values, uint8_t key[KEY_BYTES]) {
    uint8_t *end = key;
    for (uint32_t i = 0; i < graph->arguments.count; i++) {
        const jm_argument *argument = &values->arguments[i];
        *end++ = source_alignment(argument->offset);
        *end++ = (argument->buffer->device != NULL) << 1 | argument->buffer->read_only;
    }
    for (const jm_scalar *scalar = values->scalars; scalar < values->scalars + values->scalar_count;
         scalar++) {
        struct scalar_kind kind = kind_of(scalar);
        end = mempcpy(mempcpy(end, scalar->name, strlen(scalar->name) + 1), &kind, sizeof kind);
    }
    return end - key;
}

/* One number stands for its whole kind, so that graphs are equal whatever their first runs gave. */
static jm_scalar example_of(const jm_scalar *scalar) {
    static const jm_number examples[] = {[NUMBER_NATURAL] = {JM_INTEGER, .as.integer = 3},
                                         [NUMBER_NEGATIVE] = {JM_INTEGER, .as.integer = -3},
                                         [NUMBER_U32] = {JM_INTEGER, .as.integer = UINT32_MAX},
                                         [NUMBER_U63] = {JM_INTEGER, .as.integer = INT64_MAX},
                                         [NUMBER_S64] = {JM_INTEGER, .as.integer = -INT64_MAX},
                                         [NUMBER_U64] = {JM_UNSIGNED, .as.unsigned_integer = UINT64_MAX},
                                         [NUMBER_REAL] = {JM_REAL, .as.real = 0.3},
                                         [NUMBER_COMPLEX] = {JM_COMPLEX, {.real = 0.3}, 0.3}};
    struct scalar_kind kind = kind_of(scalar);
    jm_number example = examples[kind.class];
    return (jm_scalar){scalar->name, kind.is_zero ? (jm_number){.kind = example.kind} : example};
}

static Jm__Source *describe_source(Jm__Source *source, uint64_t size, jm_argument place) {
    jm__source__init(source);
    SET_FIELD(*source, size, size);
    SET_FIELD(*source, on_device, place.buffer->device != NULL);
    SET_FIELD(*source, read_only, place.buffer->read_only);
    SET_FIELD(*source, alignment, source_alignment(place.offset));
    return source;
}

/* All of the Graph but its steps, for free(). NULL without memory. */
static uint8_t *pack_head(const jm_graph *graph, const struct run_values *values, size_t *size) {
    uint32_t arguments = graph->arguments.count, count = arguments + graph->kept_count;
    Jm__Source *sources = malloc(1 + count * (sizeof *sources + sizeof(Jm__Source *)) +
                                 graph->temporaries.count * sizeof(uint64_t));
    if (!sources)
        return NULL;
    Jm__Source **list = (Jm__Source **)(sources + count);
    Jm__Scalar scalars[JM_MAX_RUN_SCALARS], *scalar_list[JM_MAX_RUN_SCALARS];
    Jm__Graph head = JM__GRAPH__INIT;
    head.arguments = list;
    head.kept = list + arguments;
    head.temporaries = (uint64_t *)(list + count);
    head.scalars = scalar_list;
    for (size_t i = 0; i < arguments; i = ++head.n_arguments)
        list[i] = describe_source(&sources[i], graph->arguments.items[i]->size, values->arguments[i]);
    for (size_t i = 0; i < graph->kept_count; i = ++head.n_kept) {
        const struct kept_range *range = &graph->kept[i];
        head.kept[i] = describe_source(&sources[arguments + i], range->size,
                                       (jm_argument){range->buffer, range->offset});
        SET_FIELD(*head.kept[i], offset, range->offset);
    }
    for (size_t i = 0; i < graph->temporaries.count; i = ++head.n_temporaries)
        head.temporaries[i] = graph->temporaries.items[i]->size;
    for (size_t i = 0; i < values->scalar_count; i = ++head.n_scalars) {
        jm_scalar example = example_of(&values->scalars[i]);
        scalar_list[i] = describe_scalar(&example, &scalars[i]);
    }
    uint8_t *packed = malloc(1 + jm__graph__get_packed_size(&head));
    *size = packed ? jm__graph__pack(&head, packed) : 0;
    free(sources);
    return packed;
}

static jm_status write_graph(const jm_graph *graph, const struct run_values *values, struct descriptor *memfd,
                             uint64_t *size) {
    struct iovec parts[] = {{graph->packed, graph->packed_bytes}, {0}};
    if (!(parts[1].iov_base = pack_head(graph, values, &parts[1].iov_len)))
        return FAIL_NO_MEMORY(thread_failure());
    *size = parts[0].iov_len + parts[1].iov_len;
    jm_status status = memfd_make("jm-graph", *size, memfd);
    if (!status && pwritev(memfd->number, parts, 2, 0) != (ssize_t)*size)
        status = FAIL_ERRNO(thread_failure(), "writing the graph to shared memory");
    free(parts[1].iov_base);
    return status;
}

static void note_definition(const jm_graph *graph, struct variant *variant, const Jm__GraphDefined *defined) {
    for (size_t i = 0; i < defined->n_written; i++)
        if (defined->written[i] < graph->arguments.count + graph->kept_count)
            variant->is_written[defined->written[i]] = true;
    struct cached_plan *plan = variant->plan;
    snprintf(plan->kernel, sizeof plan->kernel, "graph");
    snprintf(plan->reason, sizeof plan->reason, "its %d jobs run as %u steps", graph->step_count,
             defined->step_count);
    plan->is_usable = true;
}

/* Planning may take long, and meanwhile the device's link shows that the worker lives. A thread that holds
 * the link may be waiting for this queue's lock. */
static bool link_answers(void *subject) {
    struct device_link *device = subject;
    if (pthread_mutex_trylock(&device->lock) != 0)
        return false;
    struct failure ignored;
    jm_status status = rpc_ping(&device->rpc, &ignored);
    pthread_mutex_unlock(&device->lock);
    return status == JM_OK;
}

static jm_status define(const jm_graph *graph, const struct run_values *values, struct variant *variant) {
    jm_queue *queue = graph->queue;
    Jm__DefineGraph define = JM__DEFINE_GRAPH__INIT;
    SET_FIELD(define, id, variant->plan->id);
    if (!(define.kept = malloc(1 + graph->kept_count * sizeof *define.kept)))
        return FAIL_NO_MEMORY(thread_failure());
    for (size_t i = 0; i < graph->kept_count; i = ++define.n_kept)
        define.kept[i] = graph->kept[i].buffer->id;
    struct descriptor memfd = {0};
    define.has_size = true;
    jm_status status = write_graph(graph, values, &memfd, &define.size);
    Jm__Reply *reply = NULL;
    if (!status)
        status = rpc_call(&queue->rpc, &(struct witness){PING_NS, link_answers, queue->device},
                          &REQUEST(DEFINE_GRAPH, define_graph, &define), memfd.number,
                          JM__REPLY__BODY_GRAPH_DEFINED, &reply, thread_failure());
    if (!status) {
        note_definition(graph, variant, reply->graph_defined);
        message_free(reply);
    }
    descriptor_close(memfd);
    free(define.kept);
    return worker_result(status, &queue->rpc, queue->device->name);
}

/* Returns its id, which is still in use. */
static uint32_t drop_last_variant(jm_graph *graph) {
    struct variant *variant = graph->variants[--graph->variant_count];
    uint32_t id = variant->plan->id;
    cached_plan_release(variant->plan);
    free(variant);
    return id;
}

static jm_status add_variant(jm_graph *graph, const uint8_t *key, size_t key_size) {
    struct variant *variant =
        calloc(1, sizeof *variant + key_size + graph->arguments.count + graph->kept_count);
    struct cached_plan *plan = calloc(1, sizeof *plan);
    int id = !variant || !plan ? -1
             : graph->variant_count == MOST_VARIANTS
                 ? (int)drop_last_variant(graph)
                 : take_lowest_id(graph->queue->graph_ids, MAX_GRAPHS / 64);
    if (id < 0) {
        bool had_memory = variant && plan;
        free(variant);
        free(plan);
        return had_memory ? FAIL(thread_failure(), JM_ERROR_LIMIT,
                                 "a queue holds at most %d graphs: close some", MAX_GRAPHS)
                          : FAIL_NO_MEMORY(thread_failure());
    }
    *plan = (struct cached_plan){.references = 1, .id = id};
    *variant = (struct variant){plan, (bool *)variant->key + key_size, key_size};
    memcpy(variant->key, key, key_size);
    graph->variants[graph->variant_count++] = variant;
    return JM_OK;
}

jm_status variant_for(jm_graph *graph, const struct run_values *values, struct variant **found) {
    uint8_t key[KEY_BYTES];
    size_t key_size = make_key(graph, values, key);
    struct variant **variants = graph->variants;
    int place = 0;
    while (place < graph->variant_count &&
           (variants[place]->key_size != key_size || memcmp(variants[place]->key, key, key_size) != 0))
        place++;
    jm_status status = place < graph->variant_count ? JM_OK : add_variant(graph, key, key_size);
    if (status)
        return status;
    place = MIN(place, graph->variant_count - 1);
    struct variant *variant = *found = variants[place];
    memmove(variants + 1, variants, place * sizeof *variants);
    variants[0] = variant;
    return variant->plan->is_usable ? JM_OK : define(graph, values, variant);
}

/* A worker that does not hear of it forgets the variant when its id is next used, or the queue is closed. */
void variants_free(jm_graph *graph) {
    jm_queue *queue = graph->queue;
    pthread_mutex_lock(&queue->lock);
    while (graph->variant_count) {
        Jm__GraphId named = JM__GRAPH_ID__INIT;
        SET_FIELD(named, id, drop_last_variant(graph));
        queue->graph_ids[named.id / 64] &= ~(UINT64_C(1) << named.id % 64);
        struct failure ignored;
        if (queue_settle(queue, &ignored) == JM_OK)
            rpc_call(&queue->rpc, NULL, &REQUEST(FREE_GRAPH, free_graph, &named), -1,
                     JM__REPLY__BODY__NOT_SET, NULL, &ignored);
    }
    pthread_mutex_unlock(&queue->lock);
}
