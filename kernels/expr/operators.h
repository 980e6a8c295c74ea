/* The language's operators, on typed values. */
#pragma once

#include "kernels/expr/values.h"

enum domain {
    INTEGERS,
    ORDERED, /* integers and reals */
    NUMBERS, /* any kind */
    ROUNDED, /* reals; an integer is its own result */
    REALS,   /* integers become f64 */
    FLOATS   /* likewise, and complex values too */
};

/* Refuses, by the subject's name, values outside the domain. */
bool check_domain(struct compiler *compiler, enum domain domain, const struct value *values, int count);

struct value operate(struct compiler *compiler, enum ir_op op, enum domain domain, const struct value *values,
                     int count);
struct value operate_on_two(struct compiler *compiler, enum ir_op op, enum domain domain, struct value x,
                            struct value y);
struct value compare(struct compiler *compiler, enum ir_op op, struct value x, struct value y);
struct value select_value(struct compiler *compiler, struct value condition, struct value x, struct value y);

struct binary_operator {
    const char *symbol;
    int precedence;
    enum ir_op op;
    enum domain domain;
    enum { ARITHMETIC, COMPARISON, MIRRORED_COMPARISON, LOGICAL } kind;
};

/* NULL if the token is none. */
const struct binary_operator *binary_operator_of(const struct token *token);
struct value apply_binary(struct compiler *compiler, const struct binary_operator *binary, struct value x,
                          struct value y);
struct value apply_unary(struct compiler *compiler, char symbol, struct value x);
