/* One job's place in a merge, and the moving of its rows to and from the stack. */
#pragma once

#include "server/worker/schedule/merge/stack.h"

/* A run that may be merged. */
struct member {
    struct run_attachment attachment;
    struct run *run;
    struct stackable *stackable;
    struct binding binding;
    struct link link;    /* among those waiting for its b, or its stack's members, or neither */
    struct stack *stack; /* that it is using, with a reference; or NULL */
    int first_row;
    bool was_sent_back; /* by a merge that failed */
};

/* The plan for `height` stacked rows, if that and all the members' copies are ready. */
struct plan *rows_prepare(struct stack *stack, struct member *const *members, int count, int height);

/* Copies the member's inputs to its stack, or its outputs from there: at once, or by runs on the stack's
 * queue. */
void rows_move(const struct member *member, bool is_outward);

/* For the stack's plan of the whole job. */
void rows_bind(const struct stack *stack, const struct member *member, struct binding *binding);
