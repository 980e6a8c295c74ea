/* An apply program, typed: a list of nodes, each computed from earlier ones. shapes.h gives their shapes.
 *
 * A node's type is s32, u32, s64, u64, f32 or f64; before ir_lower, also c64 or c128. Arguments have the
 * node's type unless said otherwise. Every load comes before every store, an operand (or each part of one) is
 * stored at most once, and every other node is used. Back ends see only lowered programs.
 * To them a bool operand is a u8: the program itself tests what it loads, and stores only 0 or 1. */
#pragma once

#include "kernels/expr/function_table.h"
#include "proto/types.h"

enum { IR_MAX_NODES = 2048, IR_MAX_TOP = 4096 };

#define IR_ENUMERATE(OP, ...) IR_##OP,

enum ir_op {
    /* No arguments. */
    IR_CONSTANT, /* value */
    IR_SCALAR,   /* ir_scalar_value() */
    IR_LOAD,     /* operand `index`, widened exactly: narrow floats to f32, narrower integers to s32 */
    IR_ACC,      /* the product's sum */
    IR_ROW,      /* s64 */
    IR_COL,
    IR_BATCH,

    /* One argument, of any type. */
    IR_STORE,   /* to operand `index`: round once to its type, ties to even; integers saturate, NaN gives 0 */
    IR_CONVERT, /* round as a store to element type `index` would, then widen as a load would */

    /* As a load of operand `index`, but from the row that the argument, an s64, names. A negative one counts
     * from the end. One out of range reads nothing, and fails the job even if a select drops the value. */
    IR_TAKE,

    IR_REDUCE, /* of arguments[0] along `axis`: see enum ir_reduction */

    /* Integers wrap and never trap. */
    IR_NEGATE,
    IR_ABS,
    IR_ADD,
    IR_SUBTRACT,
    IR_MULTIPLY,
    IR_DIVIDE, /* integers truncate; x / 0 is 0, and the lowest value / -1 is itself */
    IR_MIN,    /* NaN if either is */
    IR_MAX,

    /* Integers only. */
    IR_MODULO, /* C's sign; x % 0 and x % -1 are 0 */
    IR_NOT,
    IR_AND,
    IR_OR,
    IR_XOR,
    IR_SHIFT_LEFT, /* a count outside 0 to width - 1 shifts every bit out */
    IR_SHIFT_RIGHT,

    /* s32 0 or 1, from two arguments of one type. */
    IR_EQUAL,
    IR_NOT_EQUAL,
    IR_LESS,
    IR_LESS_EQUAL,

    IR_SELECT, /* arguments[0], an s32, is non-zero ? arguments[1] : arguments[2] */

    /* Reals only. */
    // clang-format off
    OWN_FUNCTIONS(IR_ENUMERATE)
    IR_ROUND_TO_TF32, /* f32 only; ties to even */
    MATH_FUNCTIONS(IR_ENUMERATE)
    IR_LOWERED_END,
    IR_FIRST_FUNCTION = IR_SELECT + 1,
    // clang-format on

    /* Only before ir_lower. Then one argument of a complex + - * / or pow may be real, abs of a complex value
     * is real, and a store's value.u32 is its operand's element type. */
    IR_COMPLEX = IR_LOWERED_END, /* from two reals */
    IR_REAL,
    IR_IMAG,
    IR_ARG,
    IR_NORM,
    IR_CONJ,
    IR_PROJ,
    IR_END
};

/* A value has its argument's type, and an index is an s64. Of equal values, as -0 and 0 are, the one at the
 * lowest position comes first. Only sums and means take complex values, which ir_lower splits in two. */
enum ir_reduction {
    REDUCE_SUM = 1,   /* never of s32 or u32; integers wrap */
    REDUCE_MEAN,      /* no integers; the planner makes it a sum and a division, so no back end sees one */
    REDUCE_LOGSUMEXP, /* reals; NaN if any is, or else inf if any is; -inf if all are, or there are none */
    REDUCE_MAX,       /* NaN if any is */
    REDUCE_MIN,
    REDUCE_TOP, /* the k greatest, greatest first, with NaN above all; only stores use it */

    /* These give the position of what the three above choose, which is the first NaN's if there is one, and
     * count it as IR_COL or IR_ROW does. Given arguments[1], an s64, they give its value at that position
     * instead. Only the planner builds that form. */
    REDUCE_ARGMAX,
    REDUCE_ARGMIN,
    REDUCE_ARGTOP
};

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
