#include "server/worker/background.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/worker/event_loop.h"

enum { MOST_COMPILES = 16 };

/* Each kind has its own threads, so a compile never holds up an allocation. */
static struct kind {
    int threads, running;
    struct link waiting;
} compiles = {4, 0, LIST_OF(compiles.waiting)}, memory_chores = {4, 0, LIST_OF(memory_chores.waiting)};

static struct kind *kind_of(const struct background_work *chore) {
    return chore->kind == RESOURCE_COMPILES ? &compiles : &memory_chores;
}

static void do_nothing(uv_work_t *request) {
    (void)request;
}

void background_open(void) {
    if (compiles.threads < loop_cores / 2)
        compiles.threads = loop_cores / 2 < MOST_COMPILES ? loop_cores / 2 : MOST_COMPILES;
    char threads[16];
    snprintf(threads, sizeof threads, "%d", compiles.threads + memory_chores.threads);
    setenv("UV_THREADPOOL_SIZE", threads, 1);
    /* libuv starts its threads on first use, and aborts if it cannot: better now than under load. */
    static uv_work_t first;
    uv_queue_work(uv_default_loop(), &first, do_nothing, NULL);
}

static void on_helper(uv_work_t *request) {
    struct background_work *chore = OWNER(request, struct background_work, request);
    chore->work(chore);
}

static void on_done(uv_work_t *request, int status);

static void begin_waiting(struct kind *kind) {
    FOR_EACH (link, &kind->waiting) {
        struct background_work *chore = OWNER(link, struct background_work, link);
        if (kind->running == kind->threads)
            return;
        if (account_room(chore->client, chore->kind) == 0)
            continue;
        list_remove(link);
        kind->running++;
        account_charge(chore->client, chore->kind, 1);
        uv_queue_work(uv_default_loop(), &chore->request, on_helper, on_done);
    }
}

static void on_done(uv_work_t *request, int status) {
    (void)status;
    struct background_work *chore = OWNER(request, struct background_work, request);
    struct kind *kind = kind_of(chore);
    kind->running--;
    account_charge(chore->client, chore->kind, -1);
    chore->done(chore);
    begin_waiting(kind);
    loop_note_activity();
}

void background_start(struct background_work *chore, struct client *client, enum resource kind,
                      void (*work)(struct background_work *), void (*done)(struct background_work *)) {
    *chore = (struct background_work){.client = client, .kind = kind, .work = work, .done = done};
    list_append(&kind_of(chore)->waiting, &chore->link);
    begin_waiting(kind_of(chore));
}

bool background_withdraw(struct background_work *chore) {
    bool was_waiting = is_listed(&chore->link);
    list_remove(&chore->link);
    return was_waiting;
}

bool background_are_done(void) {
    return compiles.running + memory_chores.running == 0;
}
