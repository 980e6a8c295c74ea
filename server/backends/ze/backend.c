/* Intel GPUs, through Level Zero. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/ze/inventory.h"
#include "server/backends/ze/pipeline.h"
#include "server/backends/ze/table.h"

static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream memory_stream; /* for zeroing and for constants */

static void close_device(void) {
    pipeline_close();
    stream_close(&memory_stream);
    modules_close();
    zeContextDestroy(device.context);
}

static jm_status open_device(const struct device_settings *settings, struct device_facts *facts,
                             struct failure *failure) {
    ze_context_desc_t description = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    if (inventory_read(settings->index, facts, failure) ||
        DRIVER(failure, zeContextCreate, device.driver, &description, &device.context))
        return failure->code;
    if (stream_open(&memory_stream, failure) || pipeline_open(failure)) {
        close_device();
        return failure->code;
    }
    table_fill(facts);
    return JM_OK;
}

static void learn(const struct rates *rates) {
    for (int type = 0; type < TYPE_END; type++)
        device.gpu.flops[type] = rates->flops[type][JM_PRECISION_FULL];
    device.gpu.link = rates->link;
}

static double estimate(const struct kernel *kernel, const struct problem *problem, char reason[REASON_TEXT]) {
    return xe_estimate(&device.gpu, table_family(kernel), problem, reason, REASON_TEXT);
}

static int64_t part_width(const struct kernel *kernel, const struct problem *problem) {
    (void)kernel;
    return xe_part_width(problem);
}

static void forget(void *state) {
    struct prepared *prepared = state;
    module_release(prepared->kernel);
    module_release(prepared->interpreter);
    module_release(prepared->reducer);
    free(prepared);
}

static jm_status prepare(const struct kernel *kernel, const struct problem *problem, bool may_block,
                         void **state, struct failure *failure) {
    struct prepared *prepared = calloc(1, sizeof *prepared);
    if (!prepared)
        return FAIL_NO_MEMORY(failure);
    jm_status status = xe_make_plan(&device.gpu, table_family(kernel), problem, &prepared->plan)
                           ? JM_OK
                           : FAIL(failure, JM_ERROR_UNSUPPORTED, TOO_MANY_SLICES);
    bool is_interpreted = prepared->plan.mode == XE_INTERPRETED;
    struct xe_variant variant;
    if (!status && (problem->is_product || !(is_interpreted || prepared->plan.is_transfer))) {
        xe_kernel_variant(&device.gpu, prepared->plan.family, problem, &variant);
        status = module_for_variant(&variant, may_block, &prepared->kernel, failure);
    }
    if (!status && is_interpreted) {
        xe_interpreter_variant(&device.gpu, problem, &variant);
        status = module_for_variant(&variant, may_block, &prepared->interpreter, failure);
    }
    if (!status && problem->reduced) {
        xe_built_in_variant(&device.gpu, XE_REDUCE, JM_TYPE_NONE, &variant);
        status = module_for_variant(&variant, may_block, &prepared->reducer, failure);
    }
    if (status)
        forget(prepared);
    else
        *state = prepared;
    return status;
}

static uint64_t prepared_bytes(const void *state) {
    const struct prepared *prepared = state;
    return sizeof *prepared + module_bytes(prepared->kernel) + module_bytes(prepared->interpreter) +
           module_bytes(prepared->reducer);
}

/* The sums of a product that is divided along K may be parked on the host. */
static uint64_t scratch_bytes(const void *state) {
    const struct slicing *slicing = &((const struct prepared *)state)->plan.slicing;
    return slicing->parts[AXIS_SUMMED] > 1 ? xe_sums_bytes(&slicing->full) : 0;
}

/* A host buffer needs nothing: slices stage what they use of it. */
static jm_status acquire(struct memory *memory, struct failure *failure) {
    if (!memory->on_device)
        return JM_OK;
    char *address = NULL;
    jm_status status = device_allocate(memory->size, &address, failure);
    if (status)
        return status;
    pthread_mutex_lock(&memory_lock);
    status = stream_zero(&memory_stream, address, memory->size, failure);
    pthread_mutex_unlock(&memory_lock);
    if (status)
        device_free(address);
    else
        memory->address = address;
    return status;
}

static void release(struct memory *memory) {
    if (memory->on_device)
        device_free(memory->address);
}

static jm_status transfer(char *on_device, char *on_host, uint64_t size, bool uploads,
                          struct failure *failure) {
    char *pinned;
    jm_status status = device_allocate_pinned(size, &pinned, failure);
    if (status)
        return status;
    if (uploads)
        memcpy(pinned, on_host, size);
    pthread_mutex_lock(&memory_lock);
    status = stream_copy(&memory_stream, uploads ? on_device : pinned, uploads ? pinned : on_device, size,
                         failure);
    pthread_mutex_unlock(&memory_lock);
    if (!uploads)
        memcpy(on_host, pinned, size);
    device_free(pinned);
    return status;
}

/* Lanes announce their slices. */
static uint64_t rest(void) {
    return FOREVER;
}

const struct backend backend = {.kind = "ze",
                                .count = inventory_count,
                                .open = open_device,
                                .close = close_device,
                                .learn = learn,
                                .estimate = estimate,
                                .part_width = part_width,
                                .prepare = prepare,
                                .forget = forget,
                                .prepared_bytes = prepared_bytes,
                                .scratch_bytes = scratch_bytes,
                                .acquire = acquire,
                                .release = release,
                                .transfer = transfer,
                                .start = pipeline_start,
                                .poll = pipeline_poll,
                                .retire = pipeline_retire,
                                .rest = rest};
