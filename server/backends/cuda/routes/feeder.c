#include "server/backends/cuda/routes/feeder.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "server/backends/cuda/memory.h"
#include "server/backends/cuda/pool.h"
#include "server/backends/cuda/routes/scratch.h"
#include "server/backends/cuda/routes/transfer.h"

#define LINGER_NS (100 * MICROSECOND)

enum { TRIM_AFTER_SECONDS = 1 };
enum stage { STAGE_UPLOAD, STAGE_COMPUTE, STAGE_DOWNLOAD, STAGE_COUNT };

static const enum stream_role stage_streams[STAGE_COUNT] = {STREAM_UPLOAD, STREAM_COMPUTE, STREAM_DOWNLOAD};

struct slice {
    struct task *task;
    void (*host_work)(struct task *task); /* NULL for a piece */
    int64_t index;                        /* of the piece */
    struct {
        cudaEvent_t begin, end;
        bool is_used;
    } stages[STAGE_COUNT];
    cudaEvent_t last; /* ends the slice; NULL if nothing is queued */
    uint64_t copy_ns, compute_ns;
    struct failure failure;
};

static struct {
    pthread_t thread;
    sem_t requests;
    atomic_bool stops;
    struct lane lane;
    struct slice slices[PIECES_IN_FLIGHT];

    /* Counts of slices. The dispatch thread writes the first two, and the feeder the others. */
    atomic_uint_fast64_t requested;
    uint64_t reported, issued;
    atomic_uint_fast64_t ended;
} feeder;

static struct slice *slice_at(uint64_t number) {
    return &feeder.slices[number % PIECES_IN_FLIGHT];
}

/* A stage follows the slice's earlier one. */
static cudaError_t begin_stage(struct slice *slice, enum stage stage) {
    if (slice->stages[stage].is_used)
        return cudaSuccess;
    slice->stages[stage].is_used = true;
    cudaStream_t stream = device.streams[stage_streams[stage]];
    cudaError_t result = slice->last ? cudaStreamWaitEvent(stream, slice->last, 0) : cudaSuccess;
    return result ? result : cudaEventRecord(slice->stages[stage].begin, stream);
}

static cudaError_t end_stage(struct slice *slice, enum stage stage) {
    if (!slice->stages[stage].is_used)
        return cudaSuccess;
    slice->last = slice->stages[stage].end;
    return cudaEventRecord(slice->last, device.streams[stage_streams[stage]]);
}

static cudaError_t copy_operand(struct slice *slice, const struct piece *piece, int slot, char *tile,
                                enum stage stage) {
    struct task *task = slice->task;
    const struct cut *cut = &((const struct plan *)task->prepared)->cut;
    char *host = task->arguments.data[job_slot(cut, slot)] + piece_offset(cut, slot, piece);
    struct transfer transfer = {
        cut, piece, slot, task->memory[job_slot(cut, slot)], host, tile, stage == STAGE_UPLOAD};
    cudaError_t result = begin_stage(slice, stage);
    return result ? result : transfer_run(&transfer);
}

static cudaError_t queue_piece(struct slice *slice, const struct cut *cut, struct scratch *scratch) {
    const struct problem *whole = &cut->whole;
    struct piece piece = cut_piece(cut, slice->index);
    bool runs_program = ends_sum(cut, &piece);
    char *tiles[MAX_SLOTS];

    /* The first piece also waits there for its scratch memory. */
    cudaError_t result = slice->index == 0 ? begin_stage(slice, STAGE_UPLOAD) : cudaSuccess;
    for (int i = 0; i < whole->operand_count && !result; i++) {
        tiles[i] = scratch->workspace; /* for an operand that this piece does not touch */
        if (cut->tile_bytes[i] && (runs_program || is_factor(whole, i)) &&
            !scratch_tile(scratch, cut, i, slice->index, &tiles[i]) && is_read(whole, i))
            result = copy_operand(slice, &piece, i, tiles[i], STAGE_UPLOAD);
    }
    struct lane lane = {STREAM_COMPUTE, scratch->workspace, scratch->carry, feeder.lane.counters};
    result = result ? result : end_stage(slice, STAGE_UPLOAD);
    result = result ? result : begin_stage(slice, STAGE_COMPUTE);
    result = result ? result : launch_piece(slice->task, &piece, tiles, &lane);
    result = result ? result : end_stage(slice, STAGE_COMPUTE);
    for (int i = 0; i < whole->operand_count && !result; i++)
        if (cut->tile_bytes[i] && runs_program && is_written(whole, i))
            result = copy_operand(slice, &piece, i, tiles[i], STAGE_DOWNLOAD);
    return result ? result : end_stage(slice, STAGE_DOWNLOAD);
}

static jm_status issue_piece(struct slice *slice) {
    struct task *task = slice->task;
    const struct cut *cut = &((const struct plan *)task->prepared)->cut;
    struct scratch *scratch = task->state;
    if (scratch ? scratch->is_spoilt : slice->index > 0)
        return FAIL(&slice->failure, JM_ERROR_SYSTEM, "an earlier piece of the job failed");
    if (!scratch && scratch_create(cut, &scratch, &slice->failure))
        return slice->failure.code;
    task->state = scratch;

    device_await_resume();
    cudaError_t result = queue_piece(slice, cut, scratch);
    scratch->is_spoilt = result != cudaSuccess;
    for (int stage = 0; stage < STAGE_COUNT && result; stage++)
        stream_drain(stage_streams[stage]);
    return device_check(result, "queueing a piece of the job", &slice->failure);
}

static void issue(struct slice *slice) {
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        slice->stages[stage].is_used = false;
    slice->last = NULL;
    slice->copy_ns = slice->compute_ns = 0;
    if (slice->host_work) {
        uint64_t began = now_ns();
        slice->failure.code = JM_OK;
        slice->host_work(slice->task);
        slice->copy_ns = now_ns() - began;
        return;
    }
    device_contend(1);
    slice->failure.code = issue_piece(slice);
}

static uint64_t stage_ns(const struct slice *slice, enum stage stage) {
    float milliseconds = 0;
    if (slice->stages[stage].is_used)
        cudaEventElapsedTime(&milliseconds, slice->stages[stage].begin, slice->stages[stage].end);
    return (uint64_t)(milliseconds * (float)MILLISECOND);
}

static bool end_oldest(void) {
    struct slice *slice = slice_at(feeder.ended);
    if (slice->last && !slice->failure.code) {
        if (!has_ended(cudaEventQuery(slice->last)))
            return false;
        slice->copy_ns = stage_ns(slice, STAGE_UPLOAD) + stage_ns(slice, STAGE_DOWNLOAD);
        slice->compute_ns = stage_ns(slice, STAGE_COMPUTE);
    }
    if (!slice->host_work)
        device_contend(-1);
    feeder.ended++;
    worker_wake();
    return true;
}

/* Each request posts the semaphore once; those that were seen without it only cause an early return. */
static void sleep_until_asked(void) {
    struct timespec deadline = timespec_of(now_ns() + TRIM_AFTER_SECONDS * SECOND);
    if (sem_clockwait(&feeder.requests, CLOCK_MONOTONIC, &deadline) == 0 || errno != ETIMEDOUT)
        return;
    stream_drain(STREAM_UPLOAD);
    cudaStreamSynchronize(device.streams[STREAM_UPLOAD]);
    pool_trim();
    sem_wait(&feeder.requests);
}

static bool can_issue(void) {
    if (feeder.issued == feeder.requested)
        return false;
    const struct scratch *scratch = slice_at(feeder.issued)->task->state;
    return !scratch || feeder.issued - feeder.ended < scratch->depth;
}

static void *feed(void *unused) {
    device_enter();
    for (uint64_t active_ns = 0; !feeder.stops;) {
        bool is_running = feeder.ended < feeder.issued;
        if (is_running && end_oldest()) {
            active_ns = now_ns();
        } else if (can_issue()) {
            sem_trywait(&feeder.requests);
            issue(slice_at(feeder.issued++));
            active_ns = now_ns();
        } else if (is_running || now_ns() - active_ns < LINGER_NS) {
            back_off(active_ns);
        } else {
            sleep_until_asked();
        }
    }
    return unused;
}

jm_status feeder_open(struct failure *failure) {
    for (int i = 0; i < PIECES_IN_FLIGHT; i++)
        for (int stage = 0; stage < STAGE_COUNT; stage++) {
            cudaError_t result = cudaEventCreateWithFlags(&feeder.slices[i].stages[stage].begin, 0);
            result = result ? result : cudaEventCreateWithFlags(&feeder.slices[i].stages[stage].end, 0);
            if (device_check(result, "creating an event", failure))
                return failure->code;
        }
    if (lane_open(&feeder.lane, 0, failure) || transfer_open(failure))
        return failure->code;
    sem_init(&feeder.requests, 0, 0);
    errno = pthread_create(&feeder.thread, NULL, feed, NULL);
    return errno ? FAIL_ERRNO(failure, "starting the feeder thread") : JM_OK;
}

void feeder_close(void) {
    feeder.stops = true;
    sem_post(&feeder.requests);
    pthread_join(feeder.thread, NULL);
}

static bool request(struct task *task, void (*host_work)(struct task *task)) {
    if (feeder.requested - feeder.reported == PIECES_IN_FLIGHT)
        return false;
    struct slice *slice = slice_at(feeder.requested);
    slice->task = task;
    slice->host_work = host_work;
    slice->index = (int64_t)task->slices_started;
    feeder.requested++;
    sem_post(&feeder.requests);
    return true;
}

enum start_result feeder_start(struct task *task) {
    const struct plan *plan = task->prepared;
    int64_t index = (int64_t)task->slices_started;
    if (!request(task, NULL))
        return START_BUSY;
    return piece_started(task, index, (double)plan->cut.staged_bytes / device.gpu.link);
}

bool feeder_call(struct task *task, void (*host_work)(struct task *task)) {
    task->slice_ns = 0;
    return request(task, host_work);
}

void feeder_poll(void) {
    while (feeder.reported < feeder.ended) {
        const struct slice *slice = slice_at(feeder.reported);
        slice_finished(slice->task, slice->copy_ns, slice->compute_ns,
                       slice->failure.code ? &slice->failure : NULL);
        feeder.reported++;
    }
}

void feeder_retire(struct task *task) {
    scratch_destroy(task->state);
}
