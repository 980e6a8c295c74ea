/* The worker's loop: it polls just after activity, and otherwise sleeps in the kernel. */
#pragma once

#include "server/worker/ipc/server.h"

struct event_loop {
    /* libuv's timers count whole milliseconds, and a slice may be shorter. */
    int timer;
    uv_poll_t timer_handle;
    unsigned fruitless_sleeps;
};

jm_status loop_open(struct event_loop *loop, struct failure *failure);

/* Returns once the server has drained. */
void loop_run(struct event_loop *loop, struct server *server);

/* With every connection closed: waits for what they held to be given back. */
void loop_finish(struct server *server);
