/* The CUDA back end: its kernel table, and which of three routes each job takes. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/row_codegen.h"
#include "proto/hash.h"
#include "server/backends/cuda/attention.h"
#include "server/backends/cuda/memory.h"
#include "server/backends/cuda/pool.h"
#include "server/backends/cuda/routes/burst.h"
#include "server/backends/cuda/routes/choice.h"
#include "server/backends/cuda/routes/copies.h"
#include "server/backends/cuda/routes/direct.h"
#include "server/backends/cuda/routes/feeder.h"
#include "server/backends/cuda/routes/gather.h"
#include "server/backends/cuda/routes/scratch.h"

/* What a job costs on each route beyond the device's own time, next to a gathered one. */
#define LAUNCH_SECONDS 3e-6
#define STREAMING_SECONDS 150e-6

#define QUEUEING_SECONDS 4e-6  /* for the host to queue one launch */
#define STACKING_SECONDS 20e-6 /* for a merged job's copies, and the pauses around them */

#define LEAST_STEP_SECONDS 4e-6 /* of a graph, each waiting for the one before */
#define MOST_SEGMENT_SECONDS 25e-6

enum { MOST_KERNELS = 256, QUICK_NODES = 64, USUAL_ROWS = 2048 };

static struct kernel kernels[MOST_KERNELS];
static struct origin origins[MOST_KERNELS];
static int kernel_count;

static void add_rows(const struct family *family, const struct gpu_kernel *rows, int count) {
    for (const struct gpu_kernel *row = rows; row < rows + count && kernel_count < MOST_KERNELS; row++) {
        if (!kernel_suits(row, device.gpu.arch, oldest_toolkit()))
            continue;
        origins[kernel_count] = (struct origin){family, row};
        kernels[kernel_count] = (struct kernel){
            row->name, row->a, row->b, row->precision, row->shapes, &origins[kernel_count], row->features};
        kernel_count++;
    }
}

void list_kernels(struct device_facts *facts) {
    kernel_count = 0;
    for (const struct family *const *family = families; *family; family++)
        add_rows(*family, (*family)->kernels, (*family)->kernel_count);
    add_rows(NULL, small_kernels, small_kernel_count);
    facts->kernels = kernels;
    facts->kernel_count = kernel_count;
    facts->compiles_features = true;
}

static jm_status open_backend(const struct device_settings *settings, struct device_facts *facts,
                              struct failure *failure) {
    if (device_open(settings->index, facts, failure))
        return failure->code;
    modules_open(settings->cache_folder);
    bool gathers = device.gpu.arch >= SMALL_OLDEST_ARCH;
    if (pool_open(failure) || direct_open(failure) || (gathers && gather_open(failure)) ||
        memory_open(failure) || feeder_open(failure) || code_open(failure))
        return failure->code;
    list_kernels(facts);
    facts->least_merged_bytes = (uint64_t)(STACKING_SECONDS * device.gpu.bandwidth);
    facts->least_step_ns = (uint64_t)(LEAST_STEP_SECONDS * SECOND);
    facts->note = gathers ? NULL : "small jobs are not gathered: that needs sm_80 or later";
    return JM_OK;
}

static void close_backend(void) {
    feeder_close();
    bursts_close();
    orders_close();
    modules_close();
    device_close();
}

static void learn(const struct rates *rates) {
    device.gpu =
        gpu_classify(device.stated, (struct gpu_rates){rates->flops[JM_F64][JM_PRECISION_FULL],
                                                       rates->flops[JM_F32][JM_PRECISION_FULL],
                                                       rates->flops[JM_BF16][JM_PRECISION_FULL],
                                                       rates->flops[JM_F16][JM_PRECISION_FULL], rates->link});
}

/* Measuring took far more memory than most clients will. */
static void end_trials(void) {
    stream_drain(STREAM_UPLOAD);
    cudaStreamSynchronize(device.streams[STREAM_UPLOAD]);
    pool_trim(0);
}

static double copy_seconds(const struct problem *problem) {
    double bytes = 0;
    for (int i = 0; i < problem->operand_count; i++)
        if (!problem->operands[i].on_device)
            bytes +=
                (double)operand_bytes(problem, i) * (slot_is_read(problem, i) + slot_is_written(problem, i));
    return bytes / device.gpu.link;
}

/* A long 16-bit job is slower than its estimate, which assumes that a tile has the cache to itself. A queue
 * of aligned ones runs about twice as fast by direct launches, which overlap, and that outweighs what many
 * clients would gain from sharing one. */
static double gathered_seconds(const struct problem *problem, const struct small_plan *small) {
    static const double LONG_SECONDS = 7e-6, CROWDING = 4, MUCH_DEVICE_NS = 2000;
    double copies = copy_seconds(problem);
    if (copies > 0 || type_size(problem->operands[SLOT_A].type) != 2)
        return small->seconds + copies;
    if (!small->job.tile_ends[SMALL_COPY_B] && small->seconds > MOST_ALIGNED_SECONDS)
        return 2 * small->seconds + MOST_ALIGNED_SECONDS;
    bool crowds = small->device_ns > MUCH_DEVICE_NS;
    return small->seconds + (crowds ? CROWDING * fmax(small->seconds - LONG_SECONDS, 0) : 0);
}

/* A short job may take longer to queue than to run. Its time on the device still counts, for its latency. */
static double direct_seconds(const struct plan *plan) {
    static const double QUEUEING_WEIGHT = 0.75;
    double seconds = plan->slicing.seconds;
    return LAUNCH_SECONDS + seconds +
           QUEUEING_WEIGHT * fmax(plan->choice.entry_count * QUEUEING_SECONDS - seconds, 0);
}

/* Fills in all of the plan that needs no device. Returns its seconds, or a negative number. */
static double draft(const struct kernel *kernel, const struct problem *problem, struct plan *plan,
                    char reason[REASON_TEXT]) {
    const struct origin *origin = kernel->detail;
    const struct slicing *slicing = &plan->slicing;
    plan_orient(plan, problem);
    plan->family = origin->family;
    if (!origin->family && problem->in_graph) {
        snprintf(reason, REASON_TEXT, "a graph's steps are launched in one stream");
        return -1;
    }
    if (!origin->family) {
        plan->route = ROUTE_GATHERED;
        return gather_plan(&slicing->whole, &plan->small, reason) ? gathered_seconds(problem, &plan->small)
                                                                  : -1;
    }
    char phrase[CHOICE_REASON] = "";
    bool runs = (is_attention(problem) ? plan_attention : plan_slices)(plan, origin->kernel, phrase);
    snprintf(reason, REASON_TEXT, "%s%s", phrase,
             runs && slicing->staged_bytes ? "; streamed from host memory" : "");
    if (!runs)
        return -1;
    bool is_direct =
        !slicing->staged_bytes && !plan->carry_bytes && plan->choice.workspace <= direct_workspace_bytes();
    plan->route = is_direct ? ROUTE_DIRECT : ROUTE_STREAMED;
    return is_direct ? direct_seconds(plan) : slicing->seconds + STREAMING_SECONDS + copy_seconds(problem);
}

/* A single row has no stride, so it is taken to lie densely. */
static struct problem with_usual_rows(struct problem layer) {
    for (int slot = 0; slot < layer.operand_count && layer.m == 1; slot++)
        if (slot == SLOT_A || slot_is_written(&layer, slot))
            layer.operands[slot].row_stride = layer.operands[slot].col_stride * (slot ? layer.n : layer.k);
    layer.m = USUAL_ROWS;
    layer.batch_count = 1;
    layer.batch_rank = 0;
    return layer;
}

/* A layer's kernels are ranked at one number of rows, since they do not all give the same bits. */
static double estimate(const struct kernel *kernel, const struct problem *problem, char reason[REASON_TEXT]) {
    struct plan plan;
    double seconds = draft(kernel, problem, &plan, reason);
    if (seconds < 0 || !is_layer(problem))
        return seconds;
    struct problem usual = with_usual_rows(*problem);
    char unused[REASON_TEXT];
    double usual_seconds = draft(kernel, &usual, &plan, unused);
    return usual_seconds * fmax((double)(problem->batch_count * problem->m) / USUAL_ROWS, 1);
}

static int64_t part_width(const struct kernel *kernel, const struct problem *problem) {
    const struct origin *origin = kernel->detail;
    return origin->family->part_width(origin->kernel, &device.gpu, problem);
}

static void forget(void *prepared) {
    struct plan *plan = prepared;
    code_release(&plan->code);
    free(plan);
}

static uint64_t prepared_bytes(const void *prepared) {
    const struct plan *plan = prepared;
    return sizeof *plan + code_bytes(&plan->code);
}

/* Only wgmma's whole tiles add in the small-job kernel's order. */
static bool may_gather(const struct kernel *kernel, struct plan *plan) {
    const struct problem *whole = &plan->slicing.whole;
    bool adds_alike =
        !whole->is_product || (plan->choice.sum_order && strcmp(kernel->name, "cuda_wgmma") == 0);
    return plan->route == ROUTE_DIRECT && plan->slicing.count == 1 && adds_alike &&
           gather_plan_program(whole, code_has_same_library(), &plan->small);
}

static jm_status prepare(const struct kernel *kernel, const struct problem *problem, bool may_block,
                         void **prepared, struct failure *failure) {
    if (!may_block && problem->shortcut == SHORTCUT_NONE && problem->program->node_count > QUICK_NODES)
        return JM_PENDING;
    device_enter();
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return FAIL_NO_MEMORY(failure);
    static atomic_uint_fast64_t serials;
    plan->serial = ++serials;
    const struct origin *origin = kernel->detail;
    char reason[REASON_TEXT];
    jm_status status = JM_OK;
    if (draft(kernel, problem, plan, reason) < 0)
        status = FAIL(failure, JM_ERROR_UNSUPPORTED, "%s cannot run this job: %s", kernel->name, reason);
    else if (plan->route != ROUTE_GATHERED)
        status = code_find(&(struct code_request){&plan->code, origin->kernel, &plan->slicing, &plan->choice,
                                                  plan->transposed, plan->route == ROUTE_DIRECT},
                           may_block, failure);
    if (status) {
        forget(plan);
        return status;
    }
    plan->may_gather = may_gather(kernel, plan);
    *prepared = plan;
    return JM_OK;
}

/* Segments are launched whole, so each must be short. */
static bool takes_segments(const void *prepared) {
    const struct plan *plan = prepared;
    return plan->route == ROUTE_DIRECT && has_segments(&plan->slicing.whole) && !plan->transposed &&
           plan->slicing.seconds < MOST_SEGMENT_SECONDS;
}

/* All that a row kernel's segments have in common. */
static uint64_t hash_of_segment(const struct plan *plan) {
    const struct problem *problem = &plan->slicing.whole;
    const struct entry *entry = &plan->choice.entries[0];
    uint64_t hash = hash_text(hash_text(plan->code.hash, entry->name), entry->arguments);
    for (int i = 0; i < problem->operand_count; i++) {
        const struct operand *operand = &problem->operands[i];
        int64_t figures[] = {operand->row_stride, operand->col_stride, operand->packed_rows,
                             problem->table_rows[i]};
        hash = hash_bytes(hash, figures, sizeof figures);
    }
    return hash | 1;
}

static uint64_t sum_order(const void *prepared) {
    const struct plan *plan = prepared;
    if (takes_segments(plan))
        return hash_of_segment(plan);
    bool is_promised = plan->route != ROUTE_GATHERED && !plan->carry_bytes && plan->choice.sum_order;
    return is_promised ? (uint64_t)plan->choice.sum_order << 1 | plan->transposed : 0;
}

static uint64_t scratch_bytes(const void *prepared) {
    const struct plan *plan = prepared;
    return plan->route == ROUTE_STREAMED ? scratch_most_bytes(plan) : 0;
}

/* Each route keeps its own kernels in order. Nothing orders a download before a later upload. */
static bool can_follow(const struct task *task, const struct task *previous) {
    const struct plan *earlier = previous->prepared;
    if (route_of(task) != route_of(previous))
        return false;
    for (int i = 0; route_of(task) == ROUTE_STREAMED && i < earlier->slicing.whole.operand_count; i++)
        if (earlier->slicing.copy_bytes[i] && slot_is_written(&earlier->slicing.whole, i))
            return false;
    return true;
}

static enum start_result start(struct task *task, struct failure *failure) {
    (void)failure; /* a slice that cannot be launched is started, and finishes with its failure */
    choose_route(task);
    if (task->previous && !can_follow(task, task->previous))
        return START_BUSY;
    if (task->copies && !task->slices_started && copy_worth_pinning(task) &&
        feeder_call(task, copies_pin_one))
        return START_MORE;
    if (task->copies)
        return direct_start_copies(task);
    if (route_of(task) == ROUTE_GATHERED)
        return gather_start(task);
    return route_of(task) == ROUTE_DIRECT ? direct_start(task) : feeder_start(task);
}

static void flush(void) {
    gather_flush();
    direct_flush();
}

static void poll_routes(void) {
    gather_poll();
    direct_poll();
    feeder_poll();
}

static void retire(struct task *task) {
    gather_retire(task);
    feeder_retire(task);
}

static uint64_t rest(void) {
    uint64_t gathered = gather_rest(), direct = gathered ? direct_rest() : 0;
    return MIN(gathered, direct);
}

const struct backend backend = {
    .kind = "cuda",
    .count = device_count,
    .open = open_backend,
    .close = close_backend,
    .learn = learn,
    .end_trials = end_trials,
    .estimate = estimate,
    .part_width = part_width,
    .prepare = prepare,
    .forget = forget,
    .prepared_bytes = prepared_bytes,
    .sum_order = sum_order,
    .takes_segments = takes_segments,
    .scratch_bytes = scratch_bytes,
    .acquire = memory_acquire,
    .release = memory_release,
    .transfer = memory_transfer,
    .start = start,
    .start_copies = start,
    .flush = flush,
    .poll = poll_routes,
    .retire = retire,
    .rest = rest,
};
