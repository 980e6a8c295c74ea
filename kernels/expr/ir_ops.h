/* The operations of ir.h, which device code reads too. */
#pragma once

#include "kernels/expr/function_table.h"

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
