/* The functions that reduce, and the types that they work in. */
#pragma once

#include "kernels/expr/values.h"

struct reducer {
    enum ir_reduction reduction; /* 0: the name is not a reduction's */
    enum ir_axis axis;
};

struct reducer reducer_named(const struct token *name);

/* The width of the arithmetic in a reduction's argument, where `outer` is that of what uses the result. */
enum width width_within(enum ir_reduction reduction, enum width outer);

/* Calls the reduction that the subject names. `arguments` has k second, for top and argtop. */
struct value call_reduction(struct compiler *compiler, const struct value *arguments);
