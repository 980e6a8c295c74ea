/* Slow work, done on other threads so that the event loop never waits. No user can occupy all of them. */
#pragma once

#include <uv.h>

#include "server/worker/accounts/account.h"

struct background {
    /* Each kind of work has its own threads, so a compile never holds up a search or an allocation. */
    struct thread_group {
        int threads, running;
        struct link waiting;
    } groups[RESOURCE_END - RESOURCE_COMPILES];
    bool has_news; /* some work has ended; the event loop clears it */
    uv_work_t first;
};

struct background_work {
    struct link link; /* while it waits for a thread */
    uv_work_t request;
    struct background *background;
    struct client *client;
    enum resource kind;                            /* RESOURCE_COMPILES, or one after it */
    void (*perform)(struct background_work *work); /* on a background thread */
    void (*done)(struct background_work *work);    /* then on the event loop */
};

/* Before any other thread exists. */
void background_open(struct background *background, int cores);

/* The client must live until `done`. */
void background_start(struct background *background, struct background_work *work, struct client *client,
                      enum resource kind, void (*perform)(struct background_work *),
                      void (*done)(struct background_work *));

/* True if it had not begun, and now never will. */
bool background_withdraw(struct background_work *work);

bool background_is_idle(const struct background *background);
