/* Jobs in flight: offering their slices to the back end in fair order, and ending them in ticket order. */
#ifndef JM_SERVER_WORKER_SCHEDULE_RUN_H
#define JM_SERVER_WORKER_SCHEDULE_RUN_H

#include "server/worker/ipc/queue.h"
#include "server/worker/plan/plan.h"

struct run {
    struct link link;    /* in its queue */
    struct link offered; /* listed once the back end may hold state for it */
    struct queue *queue; /* NULL for the worker's own job */
    struct plan *plan;   /* NULL if it was refused in the ring */
    uint64_t ticket;
    jm_status status;
    char *cause;
    bool is_exhausted; /* no more slices will start */
    uint64_t arrived, started, last_advance;
    uint64_t copy_ns, compute_ns, charged_ns;
    struct task task;
};

void binding_look_up(struct binding *binding, int operand_count, const struct client *client);

/* Checks the binding and gives the job the queue's next ticket. */
jm_status run_add(struct queue *queue, struct plan *plan, const struct binding *binding,
                  uint64_t failures_seen, struct failure *failure);

/* Spends the next ticket on a job that has already failed. */
void run_add_failed(struct queue *queue, const struct failure *failure);

jm_status run_cancel(struct queue *queue, uint64_t ticket, struct failure *failure);
void runs_cancel_all(struct queue *queue);

/* Something about the queue's runs has changed: look at them in this turn. */
void runs_review(struct queue *queue);

/* The back end may now have room for the tasks that it turned away. */
void runs_unblock(void);

enum turn { TURN_IDLE, TURN_SLICES, TURN_JOBS /* some job ended */ };

/* Polls the back end, ends what has finished, and starts what it can. */
enum turn runs_advance(void);

/* From now on, new jobs are refused. */
void runs_drain(void);
bool runs_are_drained(void);

/* Whether some job has had slices running for this long with none finishing. A slice over a sparse buffer may
 * fault on every element, which is slow but no hang. So while the process is paging in, a stalled job has
 * the time to fault in its own host buffers, and those that may be waiting behind it start counting afresh.
 */
bool runs_are_stuck(uint64_t hang_ns, bool is_paging_in);

#endif
