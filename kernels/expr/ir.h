/* An apply program, typed: a list of nodes, each computed from earlier ones. shapes.h gives their shapes.
 *
 * A node's type is s32, u32, s64, u64, f32 or f64; before ir_lower, also c64 or c128. Arguments have the
 * node's type unless said otherwise. Every load comes before every store, an operand (or each part of one) is
 * stored at most once, and every other node is used. Back ends see only lowered programs.
 * To them a bool operand is a u8: the program itself tests what it loads, and stores only 0 or 1. */
#pragma once

#include "kernels/expr/ir_ops.h"
#include "proto/types.h"

enum { IR_MAX_NODES = 2048, IR_MAX_TOP = 4096 };

/* The coordinate that a reduction runs through. Back ends see only ALONG_ROW. */
enum ir_axis {
    ALONG_ROW,   /* row_sum: through the columns, giving one for each row */
    ALONG_COLUMN /* col_sum */
};

/* Bytes that the type does not use are zero. */
union ir_value {
    uint64_t u64;
    int64_t s64;
    uint32_t u32;
    int32_t s32;
    double f64;
    float f32;
};

struct ir_node {
    uint8_t op;    /* enum ir_op */
    uint8_t type;  /* jm_type; a store has its argument's */
    uint8_t index; /* of an operand or a scalar, or IR_CONVERT's element type */
    uint8_t part;  /* lowered load, take, store, scalar or acc: 1 for the imaginary half of a complex value */
    uint16_t arguments[3];
    uint16_t argument_count;
    /* Zero except in an IR_REDUCE, so that equal programs have equal bytes. */
    uint8_t reduction; /* enum ir_reduction */
    uint8_t axis;      /* enum ir_axis */
    uint16_t k;        /* how many results it gives along the axis: 1, but for top and argtop */
    union ir_value value;
};

/* An f32 IR_SCALAR with this in value.u32 goes straight into a narrower float, so it is rounded to odd: the
 * two roundings then equal one. */
enum { IR_SCALAR_TO_ODD = 1 };

/* An IR_CONSTANT with this index is the acc of a product whose K is 0: a zero that has the product's shape.
 */
enum { IR_EMPTY_SUM = 1 };

/* One allocation: release it with free(). */
struct ir_program {
    uint32_t read, written; /* bit i: operand i */
    uint32_t tables;        /* the operands, among those read, that IR_TAKE reads: none is loaded or stored */
    uint32_t uses_coordinates; /* a reduction that gives a position does */
    uint32_t reduction_count;
    uint32_t node_count;
    struct ir_node nodes[];
};

static inline bool ir_gives_index(const struct ir_node *node) {
    return node->reduction >= REDUCE_ARGMAX;
}

static inline bool reduction_is_top(enum ir_reduction reduction) {
    return reduction == REDUCE_TOP || reduction == REDUCE_ARGTOP;
}

static inline bool ir_is_top(const struct ir_node *node) {
    return reduction_is_top((enum ir_reduction)node->reduction);
}

/* Whether each element is computed from the operands' elements at its own coordinates alone. */
static inline bool ir_is_elementwise(const struct ir_program *program) {
    return !program->reduction_count && !program->tables;
}

/* The number as a node of this type holds it. Reals round once; integers wrap. */
union ir_value value_of_number(jm_type type, const jm_number *number);
float number_rounded_to_odd(const jm_number *number);

/* The value of a lowered IR_SCALAR node in one run. */
union ir_value ir_scalar_value(const struct ir_node *node, const jm_number *scalars);
