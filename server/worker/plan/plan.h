/* A job validated, given a kernel and prepared once, for any number of runs on one queue.
 * To make room, an idle plan is evicted: only the job's message stays, from which it is made again. */
#ifndef JM_SERVER_WORKER_PLAN_PLAN_H
#define JM_SERVER_WORKER_PLAN_PLAN_H

#include "server/worker/background.h"
#include "server/worker/plan/description.h"

struct queue;

struct plan {
    int references; /* the queue's table and the runs in flight */
    bool is_compiling;
    bool was_used;                   /* since eviction last passed it over */
    uint32_t written;                /* the program's, kept at hand */
    uint32_t successor;              /* an id */
    struct description *description; /* NULL while it is evicted */
    const struct kernel *kernel;     /* NULL if there is nothing to compute */
    void *prepared;
    struct failure *failure; /* set while it compiles, and afterwards if that failed */
    struct queue *queue;
    struct background_work chore;
    int64_t charged_bytes; /* for the description and the back end's state */

    /* Of a kept plan. */
    struct link ready; /* among its user's ready_plans */
    uint8_t *message;  /* the job as it came, packed */
    uint32_t message_bytes;
    uint32_t on_device; /* bit i: the job's operand i */
    bool is_uncharged;  /* the message is within its queue's allowance */
};

/* Checks the whole job, with this binding, and starts any compile. */
jm_status plan_create(struct queue *queue, const Jm__Job *job, const struct binding *binding,
                      char reason[REASON_TEXT], struct plan **plan, struct failure *failure);
void plan_release(struct plan *plan);

/* Replaces the queue's plan of this id. False if the user has too many to keep another. */
bool plan_keep(struct plan *plan, uint32_t id, const Jm__Job *job);
struct plan *plan_find(const struct queue *queue, uint64_t id);

/* Makes an evicted plan ready to run, and starts any compile. */
jm_status plan_restore(struct plan *plan, struct failure *failure);

/* Among thousands of plans, each is out of the cache when its next run comes. Clients tend to repeat their
 * sequences, so the plan that followed this one last time is fetched: its head as this run is taken, and the
 * rest as it ends. */
void plan_note_run(struct queue *queue, uint32_t id);
void plan_prefetch_next(const struct queue *queue);

void plans_release_all(struct queue *queue);

#endif
