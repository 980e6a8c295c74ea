#include "server/worker/accounts/background.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/arithmetic.h"

enum { FEWEST_COMPILES = 4, MOST_COMPILES = 16, SEARCHES = 2, ALLOCATIONS = 4, TAKES = 2 };

static struct thread_group *group_of(const struct background_work *work) {
    return &work->background->groups[work->kind - RESOURCE_COMPILES];
}

static void do_nothing(uv_work_t *request) {
    (void)request;
}

void background_open(struct background *background, int cores) {
    int compiles = MAX(FEWEST_COMPILES, MIN(cores / 2, MOST_COMPILES));
    *background = (struct background){.groups = {{compiles, 0, LIST_OF(background->groups[0].waiting)},
                                                 {SEARCHES, 0, LIST_OF(background->groups[1].waiting)},
                                                 {ALLOCATIONS, 0, LIST_OF(background->groups[2].waiting)},
                                                 {TAKES, 0, LIST_OF(background->groups[3].waiting)}}};
    char threads[16];
    snprintf(threads, sizeof threads, "%d", compiles + SEARCHES + ALLOCATIONS + TAKES);
    setenv("UV_THREADPOOL_SIZE", threads, 1);
    /* libuv starts its threads on first use, and aborts if it cannot: better now than under load. */
    uv_queue_work(uv_default_loop(), &background->first, do_nothing, NULL);
}

static void on_thread(uv_work_t *request) {
    struct background_work *work = OWNER(request, struct background_work, request);
    work->perform(work);
}

static void on_done(uv_work_t *request, int status);

static void begin_waiting(struct thread_group *group) {
    FOR_EACH (work, struct background_work, link, &group->waiting) {
        if (group->running == group->threads)
            return;
        if (account_room(work->client, work->kind) == 0)
            continue;
        list_remove(&work->link);
        group->running++;
        account_charge(work->client, work->kind, 1);
        uv_queue_work(uv_default_loop(), &work->request, on_thread, on_done);
    }
}

static void on_done(uv_work_t *request, int status) {
    (void)status;
    struct background_work *work = OWNER(request, struct background_work, request);
    struct thread_group *group = group_of(work);
    group->running--;
    account_charge(work->client, work->kind, -1);
    work->background->has_news = true;
    work->done(work);
    begin_waiting(group);
}

void background_start(struct background *background, struct background_work *work, struct client *client,
                      enum resource kind, void (*perform)(struct background_work *),
                      void (*done)(struct background_work *)) {
    *work = (struct background_work){
        .background = background, .client = client, .kind = kind, .perform = perform, .done = done};
    list_append(&group_of(work)->waiting, &work->link);
    begin_waiting(group_of(work));
}

bool background_withdraw(struct background_work *work) {
    bool was_waiting = is_listed(&work->link);
    list_remove(&work->link);
    return was_waiting;
}

bool background_is_idle(const struct background *background) {
    for (int kind = RESOURCE_COMPILES; kind < RESOURCE_END; kind++)
        if (background->groups[kind - RESOURCE_COMPILES].running)
            return false;
    return true;
}
