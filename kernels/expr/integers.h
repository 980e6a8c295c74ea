/* How wide an operation on integers is, and what is known of its result. */
#pragma once

#include "kernels/expr/values.h"

enum width width_for(jm_type element);
bool none_negative(const struct compiler *compiler, const struct value *values, int count);

/* A type that holds all the values, and the type in which the operation takes them. */
jm_type common_integer(struct compiler *compiler, const struct value *values, int count);
jm_type integer_type(struct compiler *compiler, enum ir_op op, const struct value *values, int count);

/* The value of `node`, which is the operation on these integers, not all of them weak. */
struct value integer_result(const struct compiler *compiler, enum ir_op op, node_id node,
                            const struct value *values, int count);
