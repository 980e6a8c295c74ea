/* A device: when its worker is started, restarted and released, and who uses it. */
#pragma once

#include "server/supervisor/tally.h"
#include "server/supervisor/worker.h"

enum device_state {
    DEVICE_ABSENT,
    DEVICE_STARTING,
    DEVICE_RUNNING,
    DEVICE_RESTARTING, /* its worker died, and the next waits its turn */
    DEVICE_RELEASED,   /* idle, until a queue is opened */
    DEVICE_FAILED,     /* until a rescan */
    DEVICE_STOPPED     /* with the daemon */
};

/* One connection's use of one device. */
struct seat {
    struct device *device;
    uint64_t connection;
    uint32_t slot;
    bool known_to_worker, left;
    struct tally past; /* under earlier workers */
    struct link on_device, of_client;
};

struct device {
    struct kind *kind;
    int index;
    char name[16];
    enum device_state state;
    Control__Report *report;    /* the latest Ready with a description, perhaps from the cache; or NULL */
    char problem[FAILURE_TEXT]; /* why it failed, is restarting or is absent */
    bool probing;               /* a scan awaits its answer */
    bool measures_again;        /* its next worker is not offered the known rates */
    bool has_news;              /* its description or kind_count is new; the inventory clears this */
    uint32_t kind_count;        /* how many devices of the kind its worker last saw */
    uint64_t inventory_sent;    /* which edition the worker has */

    struct worker *worker; /* may be on its way out, unless the state is DEVICE_RUNNING */
    uint64_t workers_started, running_since;
    uint32_t restarts, quick_deaths;
    bool has_run, was_exclusive;
    uv_timer_t timer;
    struct tally past;

    struct link seats;
    uint32_t seat_count, seats_left;
    uint64_t slots_taken[LEDGER_SLOTS / 64];
};

/* Where a queue stands in its handing over. Zero it first. */
struct handover {
    const struct device *started, *device;
    uint64_t worker, pong;
};

/* `changed` is called, from the top of the loop, after any device's state or answers have changed. */
void devices_setup(void (*changed)(void));

void device_init(struct device *device, struct kind *kind, int index);

/* Has a new worker describe the device, unless the present one is in use. */
void device_probe(struct device *device, bool measures_again);

/* Drains the worker, and leaves the device in this state. */
void device_stop(struct device *device, enum device_state state);

/* Whether a queue can be had now or shortly. */
bool device_works(const struct device *device);

/* Says why it does not. */
jm_status device_refusal(const struct device *device, struct failure *failure);

/* Whether its worker holds it in exclusive mode. */
bool device_locks_others_out(const struct device *device);

static inline Jm__Device *device_description(const struct device *device) {
    return device->report ? device->report->ready->device : NULL;
}

const char *device_state_name(const struct device *device);
struct tally device_tally(const struct device *device);

jm_status seat_take(struct device *device, uint64_t connection, struct seat **seat, struct failure *failure);
void seat_leave(struct seat *seat);
struct tally seat_tally(const struct seat *seat);

/* JM_PENDING until a worker has the socket, which stays the caller's: call again after each change. */
jm_status seat_open_queue(struct seat *seat, uid_t uid, int socket, struct handover *handover,
                          struct failure *failure);
