#include "server/supervisor/device.h"

#include <stdlib.h>

#include "proto/arithmetic.h"
#include "server/log.h"
#include "server/supervisor/options.h"

enum {
    FIRST_DELAY_MS = 50,
    LONGEST_DELAY_MS = 30000,
    DELAY_WORTH_WAITING_MS = 2000,
    EXCLUSIVE_IDLE_MS = 20,
    STEADY_MS = 10000 /* a worker that lasts this long clears the back-off */
};

static uv_idle_t announcer;
static void (*on_change)(void);

static void announce(uv_idle_t *idle) {
    uv_idle_stop(idle);
    on_change();
}

static void note_change(void) {
    uv_idle_start(&announcer, announce);
}

void devices_setup(void (*changed)(void)) {
    on_change = changed;
    uv_idle_init(uv_default_loop(), &announcer);
    note_change();
}

void device_init(struct device *device, struct kind *kind, int index) {
    device->kind = kind;
    device->index = index;
    list_init(&device->seats);
    snprintf(device->name, sizeof device->name, "%s:%d", kind->name, index);
    uv_timer_init(uv_default_loop(), &device->timer);
    device->timer.data = device;
}

static void enter(struct device *device, enum device_state state) {
    device->state = state;
    device->probing &= state == DEVICE_STARTING;
    uv_timer_stop(&device->timer);
    note_change();
}

static void describe(struct device *device, Control__Report *report) {
    message_free(device->report);
    device->report = report;
    device->has_news = true;
}

void device_stop(struct device *device, enum device_state state) {
    enter(device, state);
    if (state == DEVICE_ABSENT)
        describe(device, NULL);
    if (device->worker)
        worker_drain(device->worker);
}

struct tally device_tally(const struct device *device) {
    return device->worker ? tally_with(device->past, &device->worker->ledger->total) : device->past;
}

struct tally seat_tally(const struct seat *seat) {
    const struct usage *usage =
        seat->known_to_worker ? &seat->device->worker->ledger->clients[seat->slot] : NULL;
    return usage && usage->connection == seat->connection ? tally_with(seat->past, usage) : seat->past;
}

bool device_locks_others_out(const struct device *device) {
    return device->worker && device->report && device->report->ready->is_exclusive;
}

static bool gives_way(const struct device *device) {
    return options.on_demand && device_locks_others_out(device);
}

static void release_if_idle(uv_timer_t *timer) {
    struct device *device = timer->data;
    if (device_tally(device).counts[COUNT_DEVICE_MEMORY])
        return;
    log_line(LOG_INFO, "%s is idle, and released", device->name);
    device->quick_deaths = 0;
    device->has_run &= !gives_way(device); /* if another process takes it, it is not fought over */
    device_stop(device, DEVICE_RELEASED);
}

/* A device in use is watched; an idle one wakes nobody, unless to be released. */
static void follow_use(struct device *device) {
    if (device->state != DEVICE_RUNNING)
        return;
    worker_watch(device->worker, device->seat_count > 0);
    uint64_t idle_ms = gives_way(device) ? EXCLUSIVE_IDLE_MS : options.release_ms;
    if (device->seat_count)
        uv_timer_stop(&device->timer);
    else if (idle_ms && device->kind->is_gpu)
        uv_timer_start(&device->timer, release_if_idle, idle_ms, idle_ms);
}

/* The seat stays, marked as left, if the worker cannot be told: its next answer brings another try. */
static void free_seat(struct seat *seat) {
    struct device *device = seat->device;
    Control__Command command = COMMAND(CLOSE, close, seat->connection);
    struct failure ignored;
    if (seat->known_to_worker && worker_send(device->worker, &command, -1, &ignored)) {
        worker_ping(device->worker);
        return;
    }
    device->slots_taken[seat->slot / 64] &= ~(UINT64_C(1) << seat->slot % 64);
    device->seat_count--;
    device->seats_left--;
    list_remove(&seat->on_device);
    free(seat);
}

static void free_left_seats(struct device *device) {
    FOR_EACH (seat, struct seat, on_device, &device->seats) {
        if (!device->seats_left)
            break;
        if (seat->left)
            free_seat(seat);
    }
    follow_use(device);
}

void seat_leave(struct seat *seat) {
    struct device *device = seat->device;
    seat->left = true;
    device->seats_left++;
    free_seat(seat);
    follow_use(device);
}

jm_status seat_take(struct device *device, uint64_t connection, struct seat **seat, struct failure *failure) {
    if (device->seat_count == LEDGER_SLOTS)
        return FAIL(failure, JM_ERROR_LIMIT, "%s already serves %d connections", device->name, LEDGER_SLOTS);
    if (!(*seat = malloc(sizeof **seat)))
        return FAIL_NO_MEMORY(failure);
    /* The lowest free slot, so that few of the ledger's pages are ever touched. */
    uint32_t word = 0;
    while (device->slots_taken[word] == UINT64_MAX)
        word++;
    uint32_t bit = __builtin_ctzll(~device->slots_taken[word]);
    device->slots_taken[word] |= UINT64_C(1) << bit;
    **seat = (struct seat){.device = device, .connection = connection, .slot = 64 * word + bit};
    list_append(&device->seats, &(*seat)->on_device);
    device->seat_count++;
    follow_use(device);
    return JM_OK;
}

static void start(struct device *device);

static void restart(uv_timer_t *timer) {
    struct device *device = timer->data;
    device->restarts++;
    start(device);
}

static uint64_t restart_delay(const struct device *device) {
    if (device->quick_deaths <= 1)
        return 0;
    return MIN((uint64_t)FIRST_DELAY_MS << MIN(device->quick_deaths - 2, 14), LONGEST_DELAY_MS);
}

/* Keeps the device in the inventory, with what was known of it, no kernels, and the problem as its note. */
static void describe_problem(struct device *device) {
    Jm__Device description = JM__DEVICE__INIT;
    const Jm__Device *known = device_description(device);
    device->was_exclusive |= known && device->report->ready->is_exclusive;
    if (known) {
        description.uuid = known->uuid;
        description.model = known->model;
        description.arch = known->arch;
    }
    Control__Ready ready = CONTROL__READY__INIT;
    ready.device = &description;
    description.name = device->name;
    description.note = ready.error = device->problem;
    Control__Report report =
        MESSAGE(Control__Report, control__report, CONTROL__REPORT__BODY_READY, ready, &ready);
    uint8_t *bytes = malloc(control__report__get_packed_size(&report));
    describe(device,
             bytes ? control__report__unpack(NULL, control__report__pack(&report, bytes), bytes) : NULL);
    free(bytes);
}

/* A device that has worked is tried again; one that never has waits for a rescan. */
static void fail(struct device *device, const char *cause) {
    snprintf(device->problem, sizeof device->problem, "%s", cause);
    if (!device->has_run) {
        log_line(LOG_WARNING, "%s cannot be used: %s", device->name, cause);
        device_stop(device, DEVICE_FAILED);
        describe_problem(device);
        return;
    }
    if (device->state == DEVICE_RUNNING && uv_now(uv_default_loop()) - device->running_since >= STEADY_MS)
        device->quick_deaths = 0;
    device->quick_deaths++;
    log_line(LOG_ERR, "%s lost its worker: %s; the next starts in %.2f s", device->name, cause,
             (double)restart_delay(device) / 1000);
    device_stop(device, DEVICE_RESTARTING);
    uv_timer_start(&device->timer, restart, restart_delay(device), 0);
}

static void find_absent(struct device *device, const char *cause) {
    snprintf(device->problem, sizeof device->problem, "%s", cause);
    if (device->index == 0 || device->report)
        log_line(LOG_INFO, "no %s: %s", device->name, cause);
    device->has_run = false;
    device_stop(device, DEVICE_ABSENT);
}

static void on_ready(void *owner, Control__Report *report) {
    struct device *device = owner;
    const Control__Ready *ready = report->ready;
    device->kind_count = ready->device_count;
    device->has_news = true;
    const char *error = ready->error ? ready->error : ready->device ? NULL : "there is no such device";
    if (!error) {
        log_line(LOG_INFO, "%s is ready: %s", device->name, ready->device->model ? ready->device->model : "");
        enter(device, DEVICE_RUNNING);
        device->has_run = true;
        device->measures_again = false;
        device->running_since = uv_now(uv_default_loop());
    } else if ((uint32_t)device->index >= ready->device_count && (device->probing || !device->has_run)) {
        find_absent(device, error);
    } else {
        fail(device, error);
    }
    if (ready->device && device->state != DEVICE_ABSENT)
        describe(device, report);
    else
        message_free(report);
    follow_use(device);
}

static void on_answered(void *owner) {
    struct device *device = owner;
    free_left_seats(device);
    note_change();
}

static void on_ended(void *owner, const char *cause) {
    struct device *device = owner;
    struct worker *worker = device->worker;
    FOR_EACH (seat, struct seat, on_device, &device->seats) {
        seat->past = tally_ended(seat_tally(seat));
        seat->known_to_worker = false;
    }
    device->past = tally_ended(device_tally(device));
    device->worker = NULL;

    if (*worker->missing_library && !device->has_run)
        find_absent(device, worker->missing_library);
    else if (!worker->dismissed)
        fail(device, *worker->missing_library ? worker->missing_library : cause ? cause : "it exited");
    else if (device->state == DEVICE_STARTING)
        start(device);
    else if (cause && (device->state == DEVICE_STOPPED || device->state == DEVICE_RELEASED))
        log_line(LOG_WARNING, "%s's worker did not stop cleanly: %s", device->name, cause);
    free_left_seats(device);
    note_change();
}

/* If a worker is still there, the new one follows when it has gone. */
static void start(struct device *device) {
    static const struct worker_events events = {on_ready, on_answered, on_ended};
    device_stop(device, DEVICE_STARTING);
    if (device->worker)
        return;
    struct failure failure;
    device->workers_started++;
    device->inventory_sent = 0;
    Control__Ready *earlier = device->report && !device->measures_again ? device->report->ready : NULL;
    device->worker = worker_start(device->kind, device->index, earlier, &events, device, &failure);
    if (!device->worker)
        fail(device, failure.text);
}

void device_probe(struct device *device, bool measures_again) {
    if (device->state == DEVICE_RUNNING &&
        (device->seat_count || device_tally(device).counts[COUNT_DEVICE_MEMORY]))
        return;
    device->probing = true;
    device->measures_again = measures_again;
    device->quick_deaths = 0;
    if (device->state != DEVICE_STARTING || (measures_again && device->report))
        start(device);
}

bool device_works(const struct device *device) {
    if (device->state == DEVICE_STARTING || device->state == DEVICE_RESTARTING)
        return restart_delay(device) <= DELAY_WORTH_WAITING_MS;
    return device->state == DEVICE_RUNNING || device->state == DEVICE_RELEASED;
}

const char *device_state_name(const struct device *device) {
    static const char *const names[] = {
        [DEVICE_ABSENT] = "absent",         [DEVICE_STARTING] = "starting", [DEVICE_RUNNING] = "running",
        [DEVICE_RESTARTING] = "restarting", [DEVICE_RELEASED] = "released", [DEVICE_FAILED] = "failed",
        [DEVICE_STOPPED] = "stopping"};
    return names[device->state];
}

jm_status device_refusal(const struct device *device, struct failure *failure) {
    if (device->state == DEVICE_STOPPED)
        return FAIL(failure, JM_ERROR_NO_DAEMON, "the daemon is stopping");
    if (device->state == DEVICE_ABSENT)
        return FAIL(failure, JM_ERROR_NOT_FOUND, "%s is no longer there", device->name);
    if (device->state == DEVICE_FAILED)
        return FAIL(failure, JM_ERROR_UNSUPPORTED, "%s cannot be used: %s", device->name, device->problem);
    return FAIL(failure, JM_ERROR_DEVICE_LOST, "%s's worker keeps failing, and will be tried again: %s",
                device->name, device->problem);
}

jm_status seat_open_queue(struct seat *seat, uid_t uid, int socket, struct handover *handover,
                          struct failure *failure) {
    struct device *device = seat->device;
    /* The process that had the GPU may have let go of it. Each request tries once. */
    if (device->state == DEVICE_FAILED && device->was_exclusive && handover->started != device)
        device->state = DEVICE_RELEASED;
    if (!device_works(device))
        return device_refusal(device, failure);
    handover->started = device;
    if (device->state == DEVICE_RELEASED)
        start(device);
    if (device->state != DEVICE_RUNNING)
        return JM_PENDING;
    /* Waiting for the pong keeps a queue from a worker that has just died, and a flood from piling up. */
    if (handover->device == device && handover->worker == device->workers_started)
        return device->worker->pongs >= handover->pong ? JM_OK : JM_PENDING;

    Control__Open open = CONTROL__OPEN__INIT;
    open.connection = seat->connection;
    open.slot = seat->slot;
    open.uid = uid;
    jm_status status = worker_send(device->worker, &COMMAND(OPEN, open, &open), socket, failure);
    if (status)
        return status == JM_ERROR_NO_DAEMON ? JM_PENDING : status;
    seat->known_to_worker = true;
    *handover = (struct handover){device, device, device->workers_started, worker_ping(device->worker)};
    return JM_PENDING;
}
