/* One graph's run on its way through its plan: where its operands lie, and which pass is next. */
#pragma once

#include "server/worker/graph/graph.h"
#include "server/worker/schedule/run.h"

/* Where some passes keep their temporaries. */
struct pass_room {
    struct memory *arenas[ARENAS];
    uint64_t offsets[ARENAS];
    struct pass_cursor cursor;
};

struct walker {
    struct run *run;
    struct graph *graph;
    const struct location *arguments;
    const jm_number *scalars;

    /* Once its walk has begun. */
    struct frame frame;
    struct pass_room room;
    uint64_t awaited_steps; /* of a merged walk that it has left: so many must end before its run can */
};

static inline const struct plan *walker_plan(const struct walker *walker) {
    return walker->graph->definition->plan;
}

/* As the client gave it, even if it is staged. */
static inline struct location walker_source(const struct walker *walker, int index) {
    bool is_argument = index < walker->graph->definition->signature.argument_count;
    return is_argument ? walker->arguments[index] : walker->graph->sources[index];
}

/* What it needs of each arena, apart from its rows of the stack. Multiples of 256. */
void walker_bytes(const struct walker *walker, uint64_t bytes[ARENAS]);

/* Takes its room from the offsets on, and advances them. The caller then places it in the stack. */
void walker_begin(struct walker *walker, struct memory *const arenas[ARENAS], uint64_t offsets[ARENAS]);

/* The value that it gives to one of a step's scalars. */
const jm_number *walker_scalar(const struct walker *walker, int step_index, int scalar);

/* What the back end is given next for a step: the step itself, or one of its passes. */
struct piece {
    const struct step *step;
    const struct problem *problem;
};

struct piece piece_due(const struct step *step, const struct pass_cursor *cursor);

/* Sets the task's memory and arguments for that piece, and moves on. `step` is the walker's at `index`, or
 * one that stands for it. Returns whether the step has more. */
bool walker_bind(const struct walker *walker, const struct step *step, int index, const struct frame *frame,
                 struct pass_room *room, struct task *task);

/* These append to a list, and return its new end. */
struct copy *walker_list_staging(const struct walker *walker, bool is_outward, struct copy *end);
struct copy *walker_list_rows(const struct walker *walker, int step_index, bool is_outward, struct copy *end);
