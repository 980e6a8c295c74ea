/* Evaluates any node of a program at any position, and only what that needs. A reduction is a loop over its
 * argument: the program is never divided into passes, nor a line into parts. */
#pragma once

#include "kernels/expr/shapes.h"
#include "kernels/reference/checker.h"
#include "kernels/reference/ranking.h"

/* In the checker's current batch. */
struct position {
    int64_t row, col;
};

struct lazy {
    struct checker *checker;
    const struct ir_node *nodes;
    struct value_shape *shapes;
    struct node_memory *memories;
    int loop_axis; /* the ir_axis of the innermost reduction under way, or -1 */
    double spent;  /* effort, so far */
};

/* Close it even if this fails. */
jm_status lazy_open(struct lazy *lazy, struct checker *checker);
void lazy_close(struct lazy *lazy);

struct box lazy_value(struct lazy *lazy, int id, struct position at);

/* The line behind the value of a max, min or top, or of an arg form. It lasts until that node's next use. */
const struct ranking *lazy_ranking(struct lazy *lazy, int id, struct position at);

/* Where a reduction finds element `index` of the line behind its value at this position. */
static inline struct position along(const struct ir_node *reduction, struct position at, int64_t index) {
    return reduction->axis == ALONG_ROW ? (struct position){at.row, index} : (struct position){index, at.col};
}

/* Roughly the effort of one value of a node, when nothing is known yet. */
double lazy_first_effort(const struct lazy *lazy, int id);
