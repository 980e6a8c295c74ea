/* Complex arithmetic and functions, written in real nodes. */
#pragma once

#include "kernels/expr/builder.h"

/* `im` is 0 for a real value, which is not the same as a zero: a real times infinity makes no NaN. */
struct pair {
    node_id re, im;
};

/* Any operation with a complex argument but a store, a conversion or a select. `w` is zeros if it is unary.
 */
struct pair complex_operation(struct builder *builder, enum ir_op op, struct pair z, struct pair w);
