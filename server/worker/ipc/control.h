/* The worker's side of the control channel, on which the supervisor speaks to it. */
#pragma once

#include "server/worker/ipc/server.h"

struct control {
    struct channel channel;
    uv_poll_t poll;
    struct server *server;
    Control__Command *start, *inventory; /* the first command, and the latest list of devices */
    struct page_faults {
        uint64_t count, counted_at;
        bool are_frequent;
    } faults;
};

/* Waits for the first command. It stays valid for good. */
jm_status control_await_start(struct control *control, const Control__Start **start, int *ledger_memfd,
                              struct failure *failure);

void control_report(struct control *control, const Control__Report *report);

/* From now on the event loop acts on the supervisor's commands. */
jm_status control_follow(struct control *control, struct server *server, struct failure *failure);

/* Ends every connection. */
void control_close_all(struct control *control);

/* For control_report, like REPLY. */
#define REPORT(CASE, field, body) \
    MESSAGE(Control__Report, control__report, CONTROL__REPORT__BODY_##CASE, field, body)
