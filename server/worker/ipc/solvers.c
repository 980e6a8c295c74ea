#include "server/worker/ipc/solvers.h"

#include <errno.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "server/discard.h"
#include "server/worker/ipc/decomposition.h"

enum { SOLVERS_PER_USER = 2, IDLE_MS = 100000, HANGS_TO_START = 6 };

/* What is set aside for a solver's context and the library's code: on the device, and again on the host. */
enum { SOLVER_BYTES = 1 << 30 };

struct grant {
    int64_t device_bytes;
    struct claim *claim; /* on the machine's memory */
};

struct order {
    struct link link;
    struct queue *queue; /* which is serving the request */
    struct buffer *buffer;
    int memfd;
    struct solver *solver; /* NULL while it waits */
    struct grant grant;    /* for its arrays and workspaces */
    bool lacked_room;      /* for another solver; asking the budget at every turn would be slow */
};

struct solver {
    struct link link;
    enum { SOLVER_STARTING, SOLVER_READY, SOLVER_ENDING } phase;
    struct client *payer; /* who started it */
    struct grant grant;
    struct order *order;
    struct failure failure; /* for that order, once the process has gone */
    pid_t pid;
    int wait_status;
    struct background_work work;
    struct channel channel;
    uv_poll_t poll;
    uv_timer_t timer;
};

static struct {
    struct background *background;
    char program[PATH_MAX + 32], device_index[16];
    bool is_exclusive;
    uint64_t start_ms;
    struct link all, orders;
} solvers = {.all = LIST_OF(solvers.all), .orders = LIST_OF(solvers.orders)};

void solvers_open(struct background *background, int device_index, bool is_exclusive, uint32_t hang_ms) {
    char self[PATH_MAX] = "";
    uv_exepath(self, &(size_t){sizeof self});
    snprintf(solvers.program, sizeof solvers.program, "%s/jm-solver-%s", dirname(self), backend.kind);
    snprintf(solvers.device_index, sizeof solvers.device_index, "%d", device_index);
    solvers.background = background;
    solvers.is_exclusive = is_exclusive;
    solvers.start_ms = (uint64_t)hang_ms * HANGS_TO_START;
}

static jm_status grant_take(struct grant *grant, struct client *payer, uint64_t device_bytes,
                            uint64_t host_bytes, struct failure *failure) {
    struct accounts *accounts = payer->accounts;
    if (account_check(payer, RESOURCE_DEVICE_MEMORY, device_bytes, failure) ||
        claim_take_bytes(accounts->claims, &accounts->limits, payer->user->uid, host_bytes, &grant->claim,
                         failure))
        return failure->code;
    grant->device_bytes = (int64_t)device_bytes;
    account_charge(payer, RESOURCE_DEVICE_MEMORY, grant->device_bytes);
    return JM_OK;
}

static void grant_return(const struct grant *grant, struct client *payer) {
    account_charge(payer, RESOURCE_DEVICE_MEMORY, -grant->device_bytes);
    claim_release(payer->accounts->claims, grant->claim);
}

static void answer(struct order *order, const struct failure *failure) {
    if (order->solver) {
        grant_return(&order->grant, order->solver->payer);
        order->solver->order = NULL;
    }
    list_remove(&order->link);
    discard_descriptor(order->memfd);
    buffer_release(order->buffer);
    queue_answer(order->queue, NULL, failure);
    free(order);
}

static void assign_orders(void);

/* Ending */

static void free_solver(uv_handle_t *timer) {
    free(timer->data);
}

static void close_timer(uv_handle_t *poll) {
    struct solver *solver = poll->data;
    channel_close(&solver->channel);
    uv_close((uv_handle_t *)&solver->timer, free_solver);
}

static void reap(struct background_work *work) {
    struct solver *solver = OWNER(work, struct solver, work);
    while (solver->pid && waitpid(solver->pid, &solver->wait_status, 0) < 0 && errno == EINTR)
        continue;
}

static void on_reaped(struct background_work *work) {
    struct solver *solver = OWNER(work, struct solver, work);
    if (WIFEXITED(solver->wait_status) && WEXITSTATUS(solver->wait_status) == SOLVER_NOT_LOADED)
        failure_set(&solver->failure, JM_ERROR_UNSUPPORTED, "%s cannot be loaded: the daemon's log says why",
                    solvers.program);
    else if (solver->failure.code == JM_ERROR_NO_DAEMON)
        failure_set(&solver->failure, JM_ERROR_DEVICE_LOST, "the solver died");
    list_remove(&solver->link);
    grant_return(&solver->grant, solver->payer);
    if (solver->order)
        answer(solver->order, &solver->failure);
    client_release(solver->payer);
    if (solver->poll.data)
        uv_close((uv_handle_t *)&solver->poll, close_timer);
    else
        close_timer(&(uv_handle_t){.data = solver});
    assign_orders();
}

/* Its order gets its `failure`. */
static void end(struct solver *solver) {
    solver->phase = SOLVER_ENDING;
    uv_timer_stop(&solver->timer);
    if (solver->poll.data)
        uv_poll_stop(&solver->poll);
    if (solver->pid)
        kill(solver->pid, SIGKILL);
    background_start(solvers.background, &solver->work, solver->payer, RESOURCE_ALLOCATIONS, reap, on_reaped);
}

static void on_timer(uv_timer_t *timer) {
    struct solver *solver = timer->data;
    failure_set(&solver->failure, JM_ERROR_DEVICE_LOST, "the solver hung, and was killed");
    end(solver);
}

/* Talking */

/* The socket has room, since each command is answered. */
static jm_status command(struct solver *solver, bool is_granted) {
    Control__SolverCommand message = CONTROL__SOLVER_COMMAND__INIT;
    message.decompose = solver->order->queue->request->decompose;
    message.is_granted = is_granted;
    return channel_send(&solver->channel, &message, is_granted ? solver->order->memfd : -1, &solver->failure);
}

/* Starts its order, or else its wait for one. A slow GPU takes a few times less than a nanosecond a term. */
static void proceed(struct solver *solver) {
    if (!solver->order) {
        uv_timer_start(&solver->timer, on_timer, IDLE_MS, 0);
        return;
    }
    const Jm__Decompose *request = solver->order->queue->request->decompose;
    double terms =
        (double)request->rows * (double)request->columns * (double)MAX(request->columns, request->vectors);
    uv_timer_start(&solver->timer, on_timer, solvers.start_ms + (uint64_t)MIN(terms / MILLISECOND, INT32_MAX),
                   0);
    if (command(solver, false))
        end(solver);
}

static jm_status grant_needs(struct solver *solver, const Control__SolverReport *needs) {
    bool shares_memory = solver->payer->accounts->limits.counts_device_buffers;
    return grant_take(&solver->order->grant, solver->payer, needs->device_bytes,
                      needs->host_bytes + (shares_memory ? needs->device_bytes : 0), &solver->failure);
}

/* A refusal leaves the solver running: its next request would otherwise wait for a new one to start. */
static jm_status take_report(struct solver *solver, const Control__SolverReport *report) {
    jm_status status = JM_OK;
    if (!solver->order)
        return JM_ERROR_PROTOCOL;
    if (report->error)
        status = FAIL(&solver->failure, (jm_status)report->error->code, "%s", report->error->message);
    else if (report->has_device_bytes && !(status = grant_needs(solver, report)))
        return command(solver, true);
    if (report->is_last)
        return status;
    answer(solver->order, status ? &solver->failure : NULL);
    uv_timer_start(&solver->timer, on_timer, IDLE_MS, 0);
    assign_orders();
    return JM_OK;
}

static void on_report(uv_poll_t *poll, int poll_status, int events) {
    (void)poll_status, (void)events;
    struct solver *solver = poll->data;
    Control__SolverReport *report;
    jm_status status =
        channel_receive(&solver->channel, &control__solver_report__descriptor, &report, &solver->failure);
    if (!status) {
        status = take_report(solver, report);
        message_free(report);
    }
    if (status > JM_PENDING)
        end(solver);
}

/* Starting */

static void spawn(struct background_work *work) {
    struct solver *solver = OWNER(work, struct solver, work);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) {
        failure_set_errno(&solver->failure, "making a solver's socket");
        return;
    }
    solver->channel.socket = pair[0];
    char *arguments[] = {solvers.program, JM_RELEASE, solvers.device_index, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t pid = 0;
    if ((errno = posix_spawn_file_actions_adddup2(&actions, pair[1], CONTROL_DESCRIPTOR)) ||
        (errno = posix_spawn_file_actions_addclosefrom_np(&actions, CONTROL_DESCRIPTOR + 1)) ||
        (errno = posix_spawn(&pid, solvers.program, &actions, NULL, arguments, environ)))
        failure_set_errno(&solver->failure, "starting a solver");
    else
        solver->pid = pid;
    posix_spawn_file_actions_destroy(&actions);
    close(pair[1]);
}

static void on_spawned(struct background_work *work) {
    struct solver *solver = OWNER(work, struct solver, work);
    if (solver->pid && (errno = -uv_poll_init(uv_default_loop(), &solver->poll, solver->channel.socket)))
        failure_set_errno(&solver->failure, "watching a solver");
    if (solver->failure.code) {
        end(solver);
        return;
    }
    solver->poll.data = solver;
    solver->phase = SOLVER_READY;
    uv_poll_start(&solver->poll, UV_READABLE, on_report);
    proceed(solver);
    assign_orders();
}

static jm_status start_solver(struct client *client, struct solver **started, struct failure *failure) {
    struct solver *solver = calloc(1, sizeof *solver);
    if (!solver)
        return FAIL_NO_MEMORY(failure);
    if (grant_take(&solver->grant, client, SOLVER_BYTES, SOLVER_BYTES, failure)) {
        free(solver);
        return failure->code;
    }
    *started = solver;
    solver->payer = client_hold(client);
    channel_open(&solver->channel, -1, MAX_REQUEST_BYTES);
    uv_timer_init(uv_default_loop(), &solver->timer);
    solver->timer.data = solver;
    list_append(&solvers.all, &solver->link);
    background_start(solvers.background, &solver->work, client, RESOURCE_ALLOCATIONS, spawn, on_spawned);
    return JM_OK;
}

/* An order waits for any solver of its user, so that the load decides only when it is done. */
static void assign(struct order *order) {
    struct client *client = order->queue->runs.client;
    struct solver *chosen = NULL;
    int count = 0;
    FOR_EACH (solver, struct solver, link, &solvers.all) {
        count += solver->payer->user == client->user;
        if (solver->payer->user == client->user && solver->phase != SOLVER_ENDING && !solver->order &&
            !chosen)
            chosen = solver;
    }
    struct failure failure;
    int most = order->lacked_room ? 1 : SOLVERS_PER_USER;
    if (!chosen && count < most && start_solver(client, &chosen, &failure)) {
        order->lacked_room = true;
        if (!count)
            answer(order, &failure);
    } else if (chosen) {
        chosen->order = order;
        order->solver = chosen;
        if (chosen->phase == SOLVER_READY)
            proceed(chosen);
    }
}

static void assign_orders(void) {
    FOR_EACH (order, struct order, link, &solvers.orders)
        if (!order->solver)
            assign(order);
}

jm_status solvers_submit(struct queue *queue, const Jm__Decompose *request, int memfd,
                         struct failure *failure) {
    struct buffer *buffer;
    struct memory file;
    if (buffer_require(queue->runs.client, request->buffer, &buffer, failure) ||
        decomposition_check(request, &buffer->memory, failure) || memfd_inspect(memfd, &file, failure))
        return failure->code;
    /* So whatever pages the solver touches are within the budget. */
    if (file.identity != buffer->memory.identity || file.size < buffer->memory.size)
        return INVALID("the memfd is not that of buffer %u", request->buffer);
    if (solvers.is_exclusive)
        return FAIL(failure, JM_ERROR_UNSUPPORTED, "a device in exclusive mode has no room for a solver");
    if (access(solvers.program, X_OK))
        return FAIL(failure, JM_ERROR_UNSUPPORTED, "the device has no solver: %s is not installed",
                    solvers.program);
    struct order *order = malloc(sizeof *order);
    if (!order)
        return FAIL_NO_MEMORY(failure);
    *order = (struct order){.queue = queue, .buffer = buffer, .memfd = memfd};
    buffer->references++;
    list_append(&solvers.orders, &order->link);
    assign(order);
    return JM_PENDING;
}

void solvers_abandon(struct queue *queue) {
    static const struct failure cancelled = {JM_ERROR_CANCELLED, "the request's queue was closed"};
    FOR_EACH (order, struct order, link, &solvers.orders) {
        if (order->queue != queue)
            continue;
        if (!order->solver || order->solver->phase == SOLVER_STARTING)
            answer(order, &cancelled);
        else if (order->solver->phase == SOLVER_READY)
            end(order->solver);
    }
}
