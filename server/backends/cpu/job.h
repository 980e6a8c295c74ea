/* One run of a nest, shared among lanes. A lane is one thread's worth of the work, and outlasts slices. */
#pragma once

#include "kernels/cpu/driver.h"
#include "proto/clock.h"
#include "proto/failure.h"

#define SLICE_NS (3 * MILLISECOND)

/* Each lane starts on a range of items of its own, so that a repeated job finds its operands in the same
 * caches, and then helps with the others'. */
struct lane {
    _Alignas(CACHE_LINE) _Atomic int64_t next_item;
    int64_t end_item;
    _Atomic double items_done;
    struct cursor cursor;
    struct scratch *scratch; /* taken from a thread that left it in a paused pass, or NULL */
    double item_share;       /* of the cursor's item that is done; 0 if it has none */
    int range;               /* the lane from which it now takes items */
    bool has_ended;
};

extern const struct failure bad_index;

struct job {
    struct work work;
    struct schedule schedule;
    atomic_bool out_of_memory, met_bad_index;
    struct lane lanes[];
};

/* A thread's memory, mapped when first needed. */
struct workspace {
    struct scratch *scratch;
    char *sums;
};

/* Sets how much scratch all lanes together may keep for paused passes. */
void jobs_open(uint64_t budget_bytes);

/* NULL if out of memory. */
struct job *job_new(const struct work *work, const struct schedule *schedule);
void job_free(struct job *job);

/* The lane's next pass. Returns false, and sets has_ended, when nothing is left for it. */
bool job_pass(struct job *job, struct lane *lane, struct workspace *workspace);

/* The thread stops working on the lane, which keeps only the sums of an unfinished item and the scratch of a
 * paused pass. With no room to keep that, the pass is finished first. */
void job_leave(struct job *job, struct lane *lane, struct workspace *workspace);

/* NULL if it has met none. */
const struct failure *job_failure(const struct job *job);

double job_progress(const struct job *job);
bool job_has_ended(const struct job *job); /* only while no thread works on it */

void workspace_empty(struct workspace *workspace);
