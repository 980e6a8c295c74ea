/* A streamed job's own device memory: its workspace, its carried sums, and copies of its host operands. */
#pragma once

#include "server/backends/cuda/plan.h"

/* Enough that the uploads for a row of slices run while the row before it is computed. */
enum { SLICES_IN_FLIGHT = 8 };

struct staged_part {
    char *address;
    int64_t last_use; /* the slice's index, from 1 */
    int64_t offset;   /* with `size`, the part of the operand that it holds */
    int64_t size[AXIS_COUNT];
};

struct scratch {
    char *block, *workspace, *carry;
    uint64_t bytes; /* of the block */
    /* Slices in flight. A copy is reused only when that many have started since its last use. */
    unsigned depth;
    struct {
        struct staged_part *copies;
        int64_t count;
    } operands[MAX_SLOTS];
    struct staged_part copies[];
};

uint64_t scratch_most_bytes(const struct plan *plan);

/* The memory is ready in the order of the upload stream. */
jm_status scratch_create(const struct plan *plan, struct scratch **scratch, struct failure *failure);
void scratch_destroy(struct scratch *scratch);

/* Finds room for the operand's copy in slice `index`. Returns true if it already holds that part. */
bool scratch_find_copy(struct scratch *scratch, const struct slicing *slicing, int slot, int64_t index,
                       char **address);
