/* A program with reductions, as stages. A stage sweeps the columns of some rows to feed its folds, and then
 * computes what follows from them once for each row. What later stages need is held in the lane's state. */
#pragma once

#include "kernels/cpu/interpreter.h"

enum { MAX_STAGES = 8 };

/* What blocking needs to know. */
struct outline {
    int stage_count;   /* may be above MAX_STAGES */
    int64_t row_bytes; /* roughly, of state for each row */
    bool has_top;
    double ending_cycles; /* to end the folds of a row */
};

struct stage {
    struct interpreter *sweep;
    struct interpreter *ending; /* on each row's results; may be NULL */
    int first_fold, fold_count;
};

struct stages {
    int count, held_rows;
    bool is_across; /* the sweeps are transposed */
    size_t state_bytes;
    struct stage list[MAX_STAGES];
    struct fold folds[];
};

struct outline outline_of(const struct problem *problem);

/* For groups of up to `held_rows`. NULL if out of memory. */
struct stages *stages_new(const struct isa *isa, const struct problem *problem, int held_rows,
                          bool is_across);
void stages_free(struct stages *stages);
size_t stages_bytes(const struct stages *stages);
