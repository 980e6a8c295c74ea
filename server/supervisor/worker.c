#include "server/supervisor/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/supervisor/budget.h"
#include "server/supervisor/cache.h"
#include "server/supervisor/options.h"

enum { TICKS_TO_HANG = 4, RETRY_MS = 5 };
_Static_assert(BUDGET_HOLDERS >= KIND_DEVICES * KIND_COUNT, "each device has a bit in a claim");

void worker_kill(struct worker *worker, const char *why) {
    if (!worker->why_killed)
        worker->why_killed = why;
    worker->phase = WORKER_ENDING;
    uv_timer_stop(&worker->timer);
    process_signal(&worker->process, SIGKILL);
}

static void kill_late_worker(uv_timer_t *timer) {
    struct worker *worker = timer->data;
    worker_kill(worker, worker->phase == WORKER_STARTING ? "its start outlasted --start-timeout"
                                                         : "its jobs outlasted --drain-timeout");
}

/* Passes on what the worker and its libraries print, but for the sign that a vendor's library is absent. */
static bool relay_output(struct worker *worker) {
    char text[PIPE_BUF + 1];
    ssize_t count = read(worker->output, text, PIPE_BUF);
    if (count == 0)
        uv_poll_stop(&worker->output_poll);
    if (count <= 0)
        return false;
    text[count] = '\0';
    const char *complaint = strstr(text, "error while loading shared libraries");
    if (complaint && worker->phase == WORKER_STARTING)
        snprintf(worker->missing_library, sizeof worker->missing_library, "%.*s",
                 (int)strcspn(complaint, "\n"), complaint);
    else
        fwrite(text, 1, count, stderr);
    return true;
}

static void on_output(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    relay_output(poll->data);
}

static void take_report(struct worker *worker, Control__Report *report) {
    if (report->body_case == CONTROL__REPORT__BODY_READY && worker->phase == WORKER_STARTING) {
        worker->phase = WORKER_SERVING;
        uv_timer_stop(&worker->timer);
        worker->events->ready(worker->owner, report);
        return;
    }
    if (report->body_case == CONTROL__REPORT__BODY_PONG) {
        worker->pongs++;
        worker->silent_ticks = 0;
        worker->events->answered(worker->owner);
    }
    message_free(report);
}

static void on_control(uv_poll_t *poll, int status, int events);

/* Asking to write also brings back a report that there was no memory for. */
static void poll_control(struct worker *worker) {
    bool has_more = worker->control.unsent_bytes || channel_has_frame(&worker->control);
    uv_poll_start(&worker->control_poll, UV_READABLE | (has_more ? UV_WRITABLE : 0), on_control);
}

static jm_status read_reports(struct worker *worker, struct failure *failure) {
    Control__Report *report;
    jm_status status;
    while (!(status = channel_receive(&worker->control, &control__report__descriptor, &report, failure)))
        take_report(worker, report);
    return status;
}

static void on_control(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct worker *worker = poll->data;
    struct failure failure;
    jm_status result = read_reports(worker, &failure);
    if (result == JM_PENDING)
        result = channel_flush(&worker->control, &failure);
    if (result == JM_OK || result == JM_PENDING || result == JM_ERROR_NO_MEMORY) {
        poll_control(worker);
        return;
    }
    /* After a hang-up, the exit status will say more than a kill would leave of it. */
    uv_poll_stop(poll);
    if (result != JM_ERROR_NO_DAEMON)
        worker_kill(worker, "its control socket failed");
}

jm_status worker_send(struct worker *worker, const Control__Command *command, int descriptor,
                      struct failure *failure) {
    jm_status status = channel_send(&worker->control, command, descriptor, failure);
    if (!status && worker->control.unsent_bytes)
        poll_control(worker);
    return status;
}

static void tick(uv_timer_t *timer);

uint64_t worker_ping(struct worker *worker) {
    struct failure ignored;
    jm_status status = worker_send(worker, &COMMAND(PING, ping, &EMPTY_BODY), -1, &ignored);
    if (!status)
        return ++worker->pings;
    /* The next tick's ping stands in for this one, and the silence is not the worker's. */
    if (status == JM_ERROR_NO_MEMORY && worker->phase == WORKER_SERVING) {
        worker->silent_ticks = 0;
        uv_timer_start(&worker->timer, tick, RETRY_MS, options.hang_ms / TICKS_TO_HANG);
    }
    return worker->pings + 1;
}

/* Counts ticks and not time, so that a pause of the supervisor is not held against the worker. */
static void tick(uv_timer_t *timer) {
    struct worker *worker = timer->data;
    if (worker->silent_ticks++ == TICKS_TO_HANG)
        worker_kill(worker, "it hung");
    else
        worker_ping(worker);
}

void worker_watch(struct worker *worker, bool watched) {
    if (worker->phase != WORKER_SERVING)
        return;
    uint64_t period = options.hang_ms / TICKS_TO_HANG;
    if (!watched && worker->pongs == worker->pings)
        uv_timer_stop(&worker->timer);
    else if (!uv_is_active((uv_handle_t *)&worker->timer))
        uv_timer_start(&worker->timer, tick, period, period);
}

void worker_drain(struct worker *worker) {
    worker->dismissed = true;
    if (worker->phase == WORKER_ENDING)
        return;
    if (worker->phase == WORKER_STARTING) {
        worker_kill(worker, "");
        return;
    }
    worker->phase = WORKER_ENDING;
    struct failure ignored;
    worker_send(worker, &COMMAND(DRAIN, drain, &EMPTY_BODY), -1, &ignored);
    uv_timer_start(&worker->timer, kill_late_worker, options.drain_ms, 0);
}

static void on_closed(uv_handle_t *handle) {
    struct worker *worker = handle->data;
    if (--worker->open_handles == 0)
        free(worker);
}

static void destroy(struct worker *worker) {
    uv_handle_t *handles[] = {(uv_handle_t *)&worker->timer, (uv_handle_t *)&worker->control_poll,
                              (uv_handle_t *)&worker->output_poll};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
        if (!handles[i]->data)
            continue;
        worker->open_handles++;
        uv_close(handles[i], on_closed);
    }
    channel_close(&worker->control);
    if (worker->output >= 0)
        close(worker->output);
    if (worker->ledger)
        munmap((void *)worker->ledger, sizeof *worker->ledger);
}

static void on_ended(struct process *process, int status) {
    struct worker *worker = OWNER(process, struct worker, process);
    budget_let_go(worker->holder);
    /* Its last words may still be on their way. */
    while (relay_output(worker))
        continue;
    struct failure ignored;
    read_reports(worker, &ignored);

    char text[64];
    const char *cause = text;
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
        cause = NULL;
    else if (WIFEXITED(status))
        snprintf(text, sizeof text, "it exited with status %d", WEXITSTATUS(status));
    else if (WTERMSIG(status) == SIGKILL && worker->why_killed)
        cause = *worker->why_killed ? worker->why_killed : NULL;
    else
        snprintf(text, sizeof text, "it got signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    worker->events->ended(worker->owner, cause);
    destroy(worker);
}

static jm_status send_start(struct worker *worker, int index, Control__Ready *earlier, int ledger,
                            struct failure *failure) {
    if (budget_open(failure))
        return failure->code;
    Control__Start start = CONTROL__START__INIT;
    start.build = JM_RELEASE;
    start.index = index;
    start.earlier = earlier;
    SET_FIELD(start, budget, budget_memfd);
    SET_FIELD(start, watches, budget_watches);
    SET_FIELD(start, holder, worker->holder);
    start.threads = options.threads;
    start.cache_folder = (char *)cache_folder();
    start.hang_ms = options.hang_ms;
    start.log_level = options.log_level;
    start.device_memory = options.device_memory;
    start.host_memory = options.host_memory;
    SET_FIELD(start, admits_many, options.admits_many);
    start.jobs = options.jobs;
    start.compiles = options.compiles;
    start.queues = options.queues;
    start.buffers = options.buffers;
    return worker_send(worker, &COMMAND(START, start, &start), ledger, failure);
}

static jm_status share_ledger(struct worker *worker, int index, Control__Ready *earlier,
                              struct failure *failure) {
    int ledger = memfd_create("jm-ledger", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (ledger < 0)
        return FAIL_ERRNO(failure, "making a ledger");
    void *mapping = MAP_FAILED;
    if (ftruncate(ledger, sizeof(struct ledger)) == 0 && fcntl(ledger, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        mapping = mmap(NULL, sizeof(struct ledger), PROT_READ, MAP_SHARED, ledger, 0);
    worker->ledger = mapping == MAP_FAILED ? NULL : mapping;
    const char *doing = errno == EFBIG ? "making a ledger within `ulimit -f`" : "mapping a ledger";
    jm_status status =
        worker->ledger ? send_start(worker, index, earlier, ledger, failure) : FAIL_ERRNO(failure, doing);
    close(ledger);
    return status;
}

/* Makes a socket pair, polls one end, and gives the other in *theirs. */
static jm_status connect_poll(struct worker *worker, uv_poll_t *poll, int *ours, int *theirs,
                              struct failure *failure) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
        return FAIL_ERRNO(failure, "making a worker's socket");
    *ours = pair[0];
    *theirs = pair[1];
    int error = uv_poll_init(uv_default_loop(), poll, pair[0]);
    if (error)
        return FAIL(failure, JM_ERROR_SYSTEM, "polling a worker's socket: %s", uv_strerror(error));
    poll->data = worker;
    return JM_OK;
}

struct worker *worker_start(const struct kind *kind, int index, Control__Ready *earlier,
                            const struct worker_events *events, void *owner, struct failure *failure) {
    struct worker *worker = malloc(sizeof *worker);
    if (!worker) {
        (void)FAIL_NO_MEMORY(failure);
        return NULL;
    }
    *worker = (struct worker){.process.ended = on_ended, .events = events, .owner = owner, .output = -1};
    worker->holder = (kind - kinds) * KIND_DEVICES + index;
    channel_open(&worker->control, -1, MAX_REPLY_BYTES);
    uv_timer_init(uv_default_loop(), &worker->timer);
    worker->timer.data = worker;

    int control = -1, output = -1;
    bool failed =
        connect_poll(worker, &worker->control_poll, &worker->control.socket, &control, failure) ||
        connect_poll(worker, &worker->output_poll, &worker->output, &output, failure) ||
        share_ledger(worker, index, earlier, failure) ||
        process_start_worker(&worker->process, kind_program(kind), kind->path, control, output, failure);
    if (control >= 0)
        close(control);
    if (output >= 0)
        close(output);
    if (failed) {
        destroy(worker);
        return NULL;
    }
    poll_control(worker);
    uv_poll_start(&worker->output_poll, UV_READABLE, on_output);
    uv_timer_start(&worker->timer, kill_late_worker, options.start_ms, 0);
    return worker;
}
