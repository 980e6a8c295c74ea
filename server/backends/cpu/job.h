/* One run of a plan, shared among lanes. A lane is one thread's worth of the work, and outlasts slices. */
#ifndef JM_SERVER_BACKENDS_CPU_JOB_H
#define JM_SERVER_BACKENDS_CPU_JOB_H

#include "kernels/cpu/work.h"

/* Each lane starts on a range of units of its own, so that a repeated job finds its operands in the same
 * caches, and then helps with the others'. */
struct lane {
    _Alignas(CACHE_LINE) _Atomic int64_t next_unit;
    int64_t end_unit;
    _Atomic double units_done;
    struct cursor cursor;
    struct scratch *scratch; /* taken from a thread that left it in a paused step, or NULL */
    double unit_share;       /* of the cursor's unit that is done; 0 if it has none */
    int range;               /* the lane from which it now takes units */
    bool has_ended;
};

struct job {
    struct run run;
    const struct schedule *schedule;
    atomic_bool out_of_memory;
    struct lane lanes[];
};

/* A thread's memory, mapped when first needed. */
struct workspace {
    struct scratch *scratch;
    char *sums;
};

/* Sets how much scratch all lanes together may keep for paused steps. */
void jobs_open(uint64_t budget_bytes);

/* NULL if out of memory. */
struct job *job_new(const struct run *run);
void job_free(struct job *job);

/* The lane's next step. Returns false, and sets has_ended, when nothing is left for it. */
bool job_step(struct job *job, struct lane *lane, struct workspace *workspace);

/* The thread stops working on the lane, which keeps only the sums of an unfinished unit and the scratch of a
 * paused step. With no room to keep that, the step is finished first. */
void job_leave(struct job *job, struct lane *lane, struct workspace *workspace);

double job_progress(const struct job *job);
bool job_has_ended(const struct job *job); /* only while no thread works on it */

void workspace_empty(struct workspace *workspace);

#endif
