/* A listing is what the interpreter compiles: a program that may also load and store held values, and whose
 * reductions only feed their folds. */
#pragma once

#include <stdlib.h>

#include "kernels/cpu/matrix.h"

enum {
    MAX_FOLDS = 128,         /* two for each reduction, which a logsumexp needs */
    NODES_OF_LOGSUMEXP = 11, /* once it is written out */
    MAX_LISTING_NODES = 2 * (IR_MAX_NODES + MAX_FOLDS / 2 * NODES_OF_LOGSUMEXP)
};

/* Beyond the problem's operands. */
enum { SLOT_ACC = MAX_SLOTS, SLOT_HELD };

/* An array in a lane's state. It has the problem's rows and columns, and strides that count bytes. */
struct held {
    ptrdiff_t offset, row_stride, column_stride;
};

struct line {
    struct ir_node node;
    struct held held;
    const struct fold *fold;
};

struct listing {
    int count;
    struct line lines[];
};

/* Empty. NULL if out of memory; use free(). */
static inline struct listing *listing_new(size_t room) {
    return calloc(1, sizeof(struct listing) + room * sizeof(struct line));
}
