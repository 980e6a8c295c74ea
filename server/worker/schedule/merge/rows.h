/* One job's place in a merge, and the moving of its rows to and from the stack. */
#pragma once

#include "server/worker/schedule/merge/stack.h"

/* A job that may be merged. */
struct product {
    struct member member;
    struct stackable *stackable;
    struct binding binding;
    int first_row;
};

/* The plan for `height` stacked rows, if that and all the members' copies are ready. */
struct plan *rows_prepare(struct stack *stack, struct product *const *members, int count, int height);

/* Copies the product's inputs to its stack, or its outputs from there: at once, or by runs on the stack's
 * queue. */
void rows_move(const struct product *product, bool is_outward);

/* For the stack's plan of the whole job. */
void rows_bind(const struct stack *stack, const struct product *product, struct binding *binding);
