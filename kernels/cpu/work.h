/* A job as units that threads may do in any order, each in steps of a few milliseconds at most.
 * The result's bits depend only on the plan. */
#ifndef JM_KERNELS_CPU_WORK_H
#define JM_KERNELS_CPU_WORK_H

#include <stdatomic.h>

#include "kernels/cpu/interpreter.h"

/* One way to run jobs: a row of the kernel table. */
struct engine {
    const struct isa *isa;
    const struct microkernel *microkernel; /* NULL for apply jobs */
};

struct machine {
    int threads;
    int short_job_threads; /* fewer, to leave cores for the client and the dispatcher, which are polling */
    int64_t l2_bytes;
};

enum {
    PANEL_BYTES = 768 * KIB,
    STRIP_BYTES = 256 * KIB,
    SUMS_BYTES = 2 * MIB,
    MAX_PANEL_ROW = 8 * KIB,
    MAX_PREFETCHES = 2048
};

/* A thread's working memory. Nothing in it lasts beyond a step, unless that step is paused. */
struct scratch {
    char b_panel[PANEL_BYTES];
    char a_strip[STRIP_BYTES];
    char strip_sums[STRIP_BYTES];
    char registers[REGISTER_FILE_BYTES];
    char excess[MAX_PANEL_ROW];
    const char *prefetches[MAX_PREFETCHES];
};

struct schedule {
    double seconds; /* the estimate from start to finish */
    int threads;    /* how many are worth using */
    int64_t units;
    bool is_scattered;   /* over so many pages that faults could take far longer than the estimate */
    bool needs_sums;     /* units take several steps, and keep SUMS_BYTES between them */
    size_t shared_bytes; /* see struct run */
    int64_t counters;
    int kept_slot; /* the operand whose packing could be kept, in this many panels of this size */
    int64_t kept_panels, kept_panel_bytes;
};

/* The packed form of an operand, filled in by whichever thread first needs each panel. */
struct kept_packing {
    char *panels;
    atomic_uchar *states; /* zero at first */
};

/* What the threads of one job share. */
struct run {
    const struct plan *plan;
    const struct arguments *arguments;
    char *shared;
    atomic_int *counters;            /* zero at first */
    const struct kept_packing *kept; /* or NULL */
};

/* A unit in progress. Any thread may continue it. */
struct cursor {
    int64_t unit;
    int64_t step; /* zero at first */
    char *sums;

    /* Of a paused step, which must be resumed with the same scratch. */
    int64_t actions_done; /* zero unless it is paused */
    const char *panel;
    bool adds_parts;
};

/* A pure function. Returns the schedule's seconds, and describes it in `reason`. */
double plan_estimate(const struct engine *engine, const struct machine *machine,
                     const struct problem *problem, char *reason, size_t reason_size);

/* NULL if out of memory. `problem` must outlive the plan. */
struct plan *plan_new(const struct engine *engine, const struct machine *machine,
                      const struct problem *problem);
void plan_free(struct plan *plan);
size_t plan_bytes(const struct plan *plan);
const struct schedule *plan_schedule(const struct plan *plan);

/* Does the cursor's next step, and returns the share of its unit that is then done: 1 when all of it is,
 * and never 0. A step that has taken about `allowed_ns` pauses. */
double run_step(const struct run *run, struct cursor *cursor, struct scratch *scratch, uint64_t allowed_ns);

#endif
