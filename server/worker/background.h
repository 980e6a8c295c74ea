/* Slow work, done on helper threads so that dispatch never waits. No user can occupy all of them. */
#ifndef JM_SERVER_WORKER_BACKGROUND_H
#define JM_SERVER_WORKER_BACKGROUND_H

#include <uv.h>

#include "server/worker/memory/account.h"

struct background_work {
    struct link link; /* while it waits for a thread */
    uv_work_t request;
    struct client *client;
    enum resource kind;                          /* RESOURCE_COMPILES or RESOURCE_MEMORY_CHORES */
    void (*work)(struct background_work *chore); /* on a helper */
    void (*done)(struct background_work *chore); /* then on the dispatch thread */
};

/* Before any other thread exists. */
void background_open(void);

/* The client must live until `done`. */
void background_start(struct background_work *chore, struct client *client, enum resource kind,
                      void (*work)(struct background_work *), void (*done)(struct background_work *));

/* True if it had not begun, and now never will. */
bool background_withdraw(struct background_work *chore);

bool background_are_done(void);

#endif
