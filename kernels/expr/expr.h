/* From an apply program's text to its typed IR. docs/apply.md defines the language. */
#pragma once

#include "kernels/expr/ir.h"
#include "proto/failure.h"

enum {
    EXPR_MAX_TEXT = MAX_PROGRAM_BYTES,
    EXPR_MAX_NAME = MAX_NAME_BYTES,
    JOB_OPERANDS = JM_MAX_OPERANDS + 2
};

struct expr_operand {
    const char *name; /* NULL: a place that the program cannot name, such as a product's a and b */
    jm_type type;     /* JM_TYPE_NONE: a new output, which takes its expression's type */
};

struct expr_scalar {
    const char *name; /* NULL: likewise */
    enum number_class class;
};

struct expr_source {
    const char *text;
    const struct expr_operand *operands;
    int operand_count; /* at most JOB_OPERANDS */
    const struct expr_scalar *scalars;
    int scalar_count;
    jm_type acc;       /* the sum's type; JM_TYPE_NONE when there is no product */
    bool acc_is_zero;  /* K is 0: acc becomes a constant */
    bool acc_may_wrap; /* it is an s32 that may overflow: what goes to any other type reads it as an s64 */
};

/* The names are well formed and distinct, as after job_check. Each must be used, and some operand written. */
jm_status expr_compile(const struct expr_source *source, struct ir_program **program,
                       struct failure *failure);

/* NULL if the operand is not written. */
const struct ir_node *ir_store_of(const struct ir_program *program, int operand);

/* The element type of an operand that a program from expr_compile writes: the way to learn a new output's.
 * JM_TYPE_NONE if it is not written. */
jm_type expr_written_type(const struct ir_program *program, int operand);

/* The widest type in which a program from expr_compile reads acc, or else `otherwise`. */
jm_type expr_sum_type(const struct ir_program *program, jm_type otherwise);

/* Rewrites complex values as pairs of reals, so that no back end has to know of them. */
jm_status ir_lower(const struct ir_program *program, struct ir_program **lowered, struct failure *failure);
