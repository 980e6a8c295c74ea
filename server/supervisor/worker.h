/* One worker process: its control socket, its ledger, its output, and the watch kept on it. */
#pragma once

#include <uv.h>

#include "proto/channel.h"
#include "server/control.pb-c.h"
#include "server/ledger.h"
#include "server/supervisor/kind.h"
#include "server/supervisor/process.h"

struct worker_events {
    void (*ready)(void *owner, Control__Report *report); /* the report is the owner's to free */
    void (*answered)(void *owner);
    /* The worker is freed after this. `cause` is NULL if it exited with status 0. */
    void (*ended)(void *owner, const char *cause);
};

struct worker {
    struct process process;
    const struct ledger *ledger;
    uint32_t holder; /* its bit in the budget's claims */
    uint64_t pings, pongs;
    bool dismissed;            /* by worker_drain */
    char missing_library[256]; /* the loader's complaint, if the program could not be loaded */

    const struct worker_events *events;
    void *owner;
    struct channel control;
    int output;
    uv_poll_t control_poll, output_poll;
    uv_timer_t timer;
    int open_handles, silent_ticks;
    enum { WORKER_STARTING, WORKER_SERVING, WORKER_ENDING } phase;
    const char *why_killed;
};

/* NULL on failure. `earlier`, which may be NULL, offers rates that were measured before. */
struct worker *worker_start(const struct kind *kind, int index, Control__Ready *earlier,
                            const struct worker_events *events, void *owner, struct failure *failure);

/* JM_ERROR_NO_DAEMON means that the worker is on its way out. */
jm_status worker_send(struct worker *worker, const Control__Command *command, int descriptor,
                      struct failure *failure);

/* Returns the value that `pongs` reaches once the worker has dealt with all that was sent before. */
uint64_t worker_ping(struct worker *worker);

/* A watched worker is pinged, and killed if it stops answering. */
void worker_watch(struct worker *worker, bool watched);

/* Lets it finish its jobs, for a bounded time. */
void worker_drain(struct worker *worker);

/* `why` becomes the cause of its end; "" means that nothing is amiss. */
void worker_kill(struct worker *worker, const char *why);

/* For worker_send, like REQUEST. */
#define COMMAND(CASE, field, body) \
    MESSAGE(Control__Command, control__command, CONTROL__COMMAND__BODY_##CASE, field, body)
