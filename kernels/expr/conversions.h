/* Promotion, and conversions between types. */
#pragma once

#include "kernels/expr/values.h"

/* The type in which an operator takes these arguments. */
jm_type common_type(struct compiler *compiler, const struct value *values, int count);

/* `type` is a node's type, of no narrower kind than the value's. */
node_id node_as(struct compiler *compiler, struct value value, jm_type type);

/* What a cast to the element type gives, and what a store to it should be given. */
struct value cast_value(struct compiler *compiler, struct value value, jm_type element);
node_id node_to_store(struct compiler *compiler, struct value value, jm_type element);

struct value zero_value(struct compiler *compiler, jm_type type);
struct value compare_as(struct compiler *compiler, enum ir_op op, jm_type type, struct value x,
                        struct value y);
struct value is_true(struct compiler *compiler, struct value x);
