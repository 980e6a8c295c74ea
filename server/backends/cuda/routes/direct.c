#include "server/backends/cuda/routes/direct.h"

#include "server/backends/cuda/memory.h"

/* An event between two kernels keeps the second from starting early, so a run of short slices shares one. */
#define MOST_UNMARKED_NS (150 * MICROSECOND)
#define ENOUGH_QUEUED_NS MILLISECOND
#define SPIN_NS (400 * MICROSECOND)
#define OVERDUE_NAP_NS (50 * MICROSECOND)

enum { SLICES = 64 };

struct slice {
    struct task *task;
    uint64_t expected_ns, launched_ns;
    cudaError_t result;
    cudaEvent_t event;
    bool is_marked; /* its event was recorded after it */
};

static struct {
    struct lane lane;
    struct slice slices[SLICES];
    uint64_t finished, marked, started; /* counts of slices */
    uint64_t queued_ns, unmarked_ns;    /* expected device time */
    uint64_t last_finish_ns;
} direct;

static struct slice *slice_at(uint64_t number) {
    return &direct.slices[number % SLICES];
}

uint64_t direct_workspace_bytes(void) {
    return device.memory / 64 < 256 * MIB ? device.memory / 64 : 256 * MIB;
}

jm_status direct_open(struct failure *failure) {
    direct.lane.role = STREAM_DIRECT;
    for (int i = 0; i < SLICES; i++)
        if (device_check(cudaEventCreateWithFlags(&direct.slices[i].event, cudaEventDisableTiming),
                         "creating an event", failure))
            return failure->code;
    return lane_open(&direct.lane, direct_workspace_bytes(), failure);
}

static void mark(void) {
    struct slice *last = slice_at(direct.started - 1);
    has_ended(cudaEventRecord(last->event, device.streams[STREAM_DIRECT]));
    last->is_marked = true;
    direct.marked = direct.started;
    direct.unmarked_ns = 0;
}

enum start_result direct_start(struct task *task) {
    uint64_t running = direct.started - direct.finished;
    if (running == SLICES || (running >= 2 && direct.queued_ns >= ENOUGH_QUEUED_NS) || device_is_paused())
        return START_BUSY;
    const struct plan *plan = task->prepared;
    int64_t index = (int64_t)task->slices_started;
    enum start_result outcome = piece_started(task, index, 0);
    if (direct.marked < direct.started && direct.unmarked_ns + task->slice_ns > MOST_UNMARKED_NS)
        mark();
    if (running == 0)
        device_contend(1);

    struct piece piece = cut_piece(&plan->cut, index);
    struct slice *slice = slice_at(direct.started++);
    *slice = (struct slice){.task = task, .expected_ns = task->slice_ns + 1, .event = slice->event};
    slice->result = launch_piece(task, &piece, NULL, &direct.lane);
    slice->launched_ns = now_ns();
    direct.queued_ns += slice->expected_ns;
    direct.unmarked_ns += slice->expected_ns;
    return outcome;
}

void direct_flush(void) {
    if (direct.marked < direct.started &&
        (direct.marked == direct.finished || direct.unmarked_ns > MOST_UNMARKED_NS))
        mark();
}

/* The oldest slices, up to the first event. */
struct run {
    uint64_t end, began_ns, expected_ns;
};

static struct run oldest_run(void) {
    uint64_t launched = slice_at(direct.finished)->launched_ns;
    struct run run = {direct.finished, launched > direct.last_finish_ns ? launched : direct.last_finish_ns,
                      0};
    do
        run.expected_ns += slice_at(run.end)->expected_ns;
    while (!slice_at(run.end++)->is_marked);
    return run;
}

/* The slices share the time that the run took, in proportion to their estimates. */
static void finish_run(const struct run *run) {
    direct.last_finish_ns = now_ns();
    double scale = (double)(direct.last_finish_ns - run->began_ns) / (double)run->expected_ns;
    while (direct.finished < run->end) {
        const struct slice *slice = slice_at(direct.finished++);
        direct.queued_ns -= slice->expected_ns;
        if (direct.finished == direct.started)
            device_contend(-1);
        struct failure failure;
        bool failed = device_check(slice->result, "launching a kernel", &failure);
        slice_finished(slice->task, 0, (uint64_t)(scale * (double)slice->expected_ns),
                       failed ? &failure : NULL);
    }
}

void direct_poll(void) {
    while (direct.finished < direct.marked) {
        struct run run = oldest_run();
        if (!has_ended(cudaEventQuery(slice_at(run.end - 1)->event)))
            return;
        finish_run(&run);
        direct_flush();
    }
}

/* Sleeps through the first part of a long slice, and polls around its expected end. */
uint64_t direct_rest(void) {
    direct_flush();
    if (direct.finished == direct.started)
        return FOREVER;
    struct run run = oldest_run();
    uint64_t elapsed = now_ns() - run.began_ns;
    if (elapsed + SPIN_NS < run.expected_ns)
        return (run.expected_ns - elapsed) / 4;
    return elapsed < 2 * run.expected_ns + SPIN_NS ? 0 : OVERDUE_NAP_NS;
}
