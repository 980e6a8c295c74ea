/* An apply program, typed: a list of nodes, each computed once per element from earlier ones.
 *
 * A node's type is s32, u32, s64, u64, f32 or f64; before ir_lower, also c64 or c128. Arguments have the
 * node's type unless said otherwise. Every load comes before every store, an operand (or each part of one) is
 * stored at most once, and every other node is used. Back ends see only lowered programs.
 * To them a bool operand is a u8: the program itself tests what it loads, and stores only 0 or 1. */
#pragma once

#include "kernels/expr/function_table.h"
#include "proto/types.h"

enum { IR_MAX_NODES = 2048 };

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

    /* One argument, of any type. Reductions will be further sinks beside the store. */
    IR_STORE,   /* to operand `index`: round once to its type, ties to even; integers saturate, NaN gives 0 */
    IR_CONVERT, /* round as a store to element type `index` would, then widen as a load would */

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
    uint8_t part;  /* lowered load, store, scalar or acc: 1 for the imaginary half of a complex value */
    uint16_t arguments[3];
    uint16_t argument_count;
    uint32_t unused; /* zero, so that equal programs have equal bytes */
    union ir_value value;
};

/* An f32 IR_SCALAR with this in value.u32 goes straight into a narrower float, so it is rounded to odd: the
 * two roundings then equal one. */
enum { IR_SCALAR_TO_ODD = 1 };

/* One allocation: release it with free(). */
struct ir_program {
    uint32_t read, written; /* bit i: operand i */
    uint32_t uses_coordinates;
    uint32_t node_count;
    struct ir_node nodes[];
};

/* The number as a node of this type holds it. Reals round once; integers wrap. */
union ir_value value_of_number(jm_type type, const jm_number *number);
float number_rounded_to_odd(const jm_number *number);

/* The value of a lowered IR_SCALAR node in one run. */
union ir_value ir_scalar_value(const struct ir_node *node, const jm_number *scalars);
