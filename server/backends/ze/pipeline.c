/* A lane is a thread that takes one slice through staging, upload, kernel, download and unstaging, so no
 * driver call and no page fault of a client's buffer holds up the event loop. Kernels run one at a time, in
 * the order of their slices, while the other lanes copy. */
#include "server/backends/ze/pipeline.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/slicer/stager.h"

enum { LANE_COUNT = 3 };

/* Area 0 serves any slice that needs sums only for itself. A task that is divided along K holds another or,
 * when all are held, parks its sums on the host between slices: waiting would let long jobs shut out the
 * rest. */
enum { SUMS_COUNT = 5 };

/* Lives in a task's scratch. */
struct task_state {
    char *parked; /* its sums on the host, or NULL */
    int sums;     /* the area that it holds, or 0 */
    atomic_bool has_failed;
};
_Static_assert(sizeof(struct task_state) <= sizeof(((struct task *)0)->scratch), "it fits");

enum lane_state { LANE_IDLE, LANE_WORKING, LANE_DONE, LANE_CLOSING };

struct lane {
    pthread_t thread;
    bool has_thread;
    _Atomic enum lane_state state;
    struct stream stream;
    struct xe_workspace workspace;

    struct task *task;
    struct xe_slice slice;
    uint64_t ticket, copy_ns, waiting_ns, compute_ns;
    jm_status status;
    struct failure failure;
};

static struct lane lanes[LANE_COUNT];
static char *registers, *sums[SUMS_COUNT];
static bool sums_held[SUMS_COUNT];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER; /* a lane's state, or the turn */
static uint64_t next_ticket, turn;

static struct task_state *state_of(struct task *task) {
    return (struct task_state *)task->scratch;
}

static void set_state(struct lane *lane, enum lane_state state) {
    pthread_mutex_lock(&lock);
    lane->state = state;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
}

static jm_status copy_operand(void *argument, int slot, bool uploads, struct failure *failure) {
    (void)failure;
    struct lane *lane = argument;
    xe_copy_operand(&lane->slice, slot, lane->workspace.host_arena, uploads);
    return JM_OK;
}

static jm_status upload_and_await_turn(void *argument, struct failure *failure) {
    struct lane *lane = argument;
    xe_write_launch(&lane->slice, &lane->workspace);
    jm_status status = stream_copy(&lane->stream, lane->workspace.arena, lane->workspace.host_arena,
                                   lane->slice.plan->upload_end, failure);
    uint64_t began = now_ns();
    pthread_mutex_lock(&lock);
    while (turn != lane->ticket)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    lane->waiting_ns = now_ns() - began;
    return status;
}

static jm_status pass_turn_and_download(void *argument, struct failure *failure) {
    struct lane *lane = argument;
    pthread_mutex_lock(&lock);
    turn++;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
    int64_t start = lane->slice.plan->download_start, end = lane->slice.plan->end;
    if (!xe_ends_sums(&lane->slice) || start == end)
        return JM_OK;
    jm_status status = stream_copy(&lane->stream, lane->workspace.host_arena + start,
                                   lane->workspace.arena + start, end - start, failure);
    return !status && xe_met_bad_index(&lane->slice, &lane->workspace) ? INVALID(BAD_INDEX) : status;
}

static jm_status launch(struct lane *lane, const struct module *module, enum xe_family family,
                        struct failure *failure) {
    if (!module)
        return JM_OK;
    return stream_launch(&lane->stream, module->function, xe_grid_of(&lane->slice, family),
                         lane->workspace.arena, failure);
}

static jm_status compute(void *argument, struct failure *failure) {
    struct lane *lane = argument;
    const struct prepared *prepared = lane->task->prepared;
    char *parked = state_of(lane->task)->parked;
    uint64_t began = now_ns(), sums_bytes = xe_sums_bytes(&lane->slice.problem);
    jm_status status = JM_OK;
    if (parked && lane->slice.box.origin[AXIS_SUMMED] > 0)
        status = stream_copy(&lane->stream, lane->workspace.sums, parked, sums_bytes, failure);
    if (!status)
        status = launch(lane, prepared->kernel, prepared->plan.family, failure);
    if (!status && xe_ends_sums(&lane->slice))
        status = launch(lane, prepared->interpreter, XE_INTERPRET, failure);
    else if (!status && parked)
        status = stream_copy(&lane->stream, parked, lane->workspace.sums, sums_bytes, failure);
    if (!status)
        status = launch(lane, prepared->reducer, XE_REDUCE, failure);
    lane->compute_ns = now_ns() - began;
    return status;
}

/* A staged end lies in the host's arena. */
static jm_status transfer(void *argument, struct failure *failure) {
    struct lane *lane = argument;
    const struct problem *problem = &lane->slice.problem;
    char *to = xe_corner(&lane->slice, __builtin_ctz(problem->program->written), lane->workspace.host_arena);
    char *from = xe_corner(&lane->slice, __builtin_ctz(problem->program->read), lane->workspace.host_arena);
    uint64_t size = problem->n * type_size(problem->operands[0].type);
    return to == from ? JM_OK : stream_copy(&lane->stream, to, from, size, failure);
}

/* A transfer takes no turn, and so runs beside the kernels. */
static void run_slice(struct lane *lane) {
    static const struct stager of_transfers = {.copy = copy_operand, .launch = transfer};
    static const struct stager of_kernels = {copy_operand, compute, upload_and_await_turn,
                                             pass_turn_and_download};
    const struct xe_plan *plan = lane->slice.plan;
    uint64_t began = now_ns();
    lane->waiting_ns = lane->compute_ns = 0;
    lane->status = stager_run(plan->is_transfer ? &of_transfers : &of_kernels, lane, &plan->slicing,
                              &lane->slice.box, &state_of(lane->task)->has_failed, &lane->failure);
    lane->copy_ns = now_ns() - began - lane->waiting_ns - lane->compute_ns;
}

static void *serve_lane(void *argument) {
    struct lane *lane = argument;
    for (;;) {
        pthread_mutex_lock(&lock);
        while (lane->state != LANE_WORKING && lane->state != LANE_CLOSING)
            pthread_cond_wait(&changed, &lock);
        pthread_mutex_unlock(&lock);
        if (lane->state == LANE_CLOSING)
            return NULL;
        run_slice(lane);
        lane->state = LANE_DONE;
        worker_wake();
    }
}

static jm_status open_lane(struct lane *lane, struct failure *failure) {
    lane->workspace.registers = registers;
    if (stream_open(&lane->stream, failure) ||
        device_allocate(XE_ARENA_BYTES, &lane->workspace.arena, failure) ||
        device_allocate_pinned(XE_ARENA_BYTES, &lane->workspace.host_arena, failure))
        return failure->code;
    errno = pthread_create(&lane->thread, NULL, serve_lane, lane);
    lane->has_thread = errno == 0;
    return lane->has_thread ? JM_OK : FAIL_ERRNO(failure, "starting a thread");
}

jm_status pipeline_open(struct failure *failure) {
    jm_status status = device_allocate(XE_REGISTER_BYTES, &registers, failure);
    for (int i = 0; !status && i < SUMS_COUNT; i++)
        status = device_allocate(XE_SUMS_BYTES, &sums[i], failure);
    for (int i = 0; !status && i < LANE_COUNT; i++)
        status = open_lane(&lanes[i], failure);
    return status;
}

void pipeline_close(void) {
    for (struct lane *lane = lanes; lane < lanes + LANE_COUNT; lane++) {
        set_state(lane, LANE_CLOSING);
        if (lane->has_thread)
            pthread_join(lane->thread, NULL);
        stream_close(&lane->stream);
        device_free(lane->workspace.arena);
        device_free(lane->workspace.host_arena);
    }
    for (int i = 0; i < SUMS_COUNT; i++)
        device_free(sums[i]);
    device_free(registers);
}

static jm_status provide_sums(struct task_state *state, const struct xe_plan *plan, struct failure *failure) {
    for (int i = 1; i < SUMS_COUNT; i++) {
        if (!sums_held[i]) {
            sums_held[i] = true;
            state->sums = i;
            return JM_OK;
        }
    }
    state->parked = malloc(xe_sums_bytes(&plan->slicing.full));
    return state->parked ? JM_OK : FAIL_NO_MEMORY(failure);
}

enum start_result pipeline_start(struct task *task, struct failure *failure) {
    const struct xe_plan *plan = &((const struct prepared *)task->prepared)->plan;
    struct task_state *state = state_of(task);
    struct lane *lane = lanes;
    while (lane < lanes + LANE_COUNT && lane->state != LANE_IDLE)
        lane++;
    if (task->previous || lane == lanes + LANE_COUNT)
        return START_BUSY;
    if (task->slices_started == 0 && plan->slicing.parts[AXIS_SUMMED] > 1 &&
        provide_sums(state, plan, failure))
        return START_FAILED;

    int64_t index = (int64_t)task->slices_started;
    lane->slice.plan = plan;
    lane->slice.arguments = &task->arguments;
    lane->slice.box = slice_at(&plan->slicing, index);
    slice_problem(&plan->slicing, &lane->slice.box, &lane->slice.problem);
    lane->task = task;
    if (!plan->is_transfer)
        lane->ticket = next_ticket++;
    lane->workspace.sums = sums[state->sums];
    task->slice_ns = (uint64_t)(xe_slice_seconds(plan, &lane->slice.problem) * (double)SECOND);
    task->progress = (float)((double)(index + 1) / (double)plan->slicing.count);
    set_state(lane, LANE_WORKING);
    return index + 1 < plan->slicing.count ? START_MORE : START_LAST;
}

void pipeline_poll(void) {
    for (struct lane *lane = lanes; lane < lanes + LANE_COUNT; lane++) {
        if (lane->state != LANE_DONE)
            continue;
        slice_finished(lane->task, lane->copy_ns, lane->compute_ns, lane->status ? &lane->failure : NULL);
        lane->state = LANE_IDLE;
    }
}

void pipeline_retire(struct task *task) {
    sums_held[state_of(task)->sums] = false;
    free(state_of(task)->parked);
}
