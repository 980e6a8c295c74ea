/* Takes a slice through its uploads, its launch and its downloads, on any device. No host byte outside an
 * operand is touched. */
#pragma once

#include <stdatomic.h>

#include "kernels/slicer/slicing.h"
#include "proto/failure.h"

/* What a back end gives. `lane` is its own, and holds the slice. */
struct stager {
    /* For each staged operand that the slice reads, and later for each that it writes. */
    jm_status (*copy)(void *lane, int slot, bool uploads, struct failure *failure);
    jm_status (*launch)(void *lane, struct failure *failure);

    /* For slices that run on several threads, or else NULL. They bracket the launch, even one that is left
     * out. The first returns once the job's earlier slices have called the second. */
    jm_status (*await_turn)(void *lane, struct failure *failure);
    jm_status (*pass_turn)(void *lane, struct failure *failure);
};

/* `has_failed` is the job's. After a failure, copies and carried sums may hold another client's data, so
 * later slices do nothing. They return JM_OK, which leaves the first failure as the job's. */
jm_status stager_run(const struct stager *stager, void *lane, const struct slicing *slicing,
                     const struct slice *slice, atomic_bool *has_failed, struct failure *failure);

/* Strides count bytes. */
struct dimension {
    int64_t size, host_stride, copy_stride;
};

/* Lines that are contiguous both on the host and in a staged copy, and a place on the way through them. */
struct lines {
    char *host;                                  /* of the current line */
    int64_t offset;                              /* likewise, in the copy */
    int64_t bytes;                               /* of each */
    int rank;                                    /* at least 1 */
    struct dimension dimensions[AXIS_COUNT + 1]; /* by rising copy_stride */
    int64_t indices[AXIS_COUNT + 1], bytes_done;
    bool has_ended;
};

/* The slice's part of the staged operand whose element 0 is at `data`. The second lines are those of a last
 * VNNI group that lacks rows. Either may have ended already. */
void lines_of(const struct slicing *slicing, const struct slice *slice, int slot, char *data,
              struct lines lines[2]);

/* Moves to the next place along the dimensions from `first` on. Returns false after the last. */
bool lines_advance(struct lines *lines, int first);

/* Moves on through the copy's bytes before `end`, between the host and `window`, which stands for those from
 * `start` on. */
void lines_copy(struct lines *lines, char *window, int64_t start, int64_t end, bool uploads);
