/* The values of expressions while a program is compiled: their types, and what operators make of them. */
#ifndef JM_KERNELS_EXPR_VALUES_H
#define JM_KERNELS_EXPR_VALUES_H

#include "kernels/expr/builder.h"
#include "kernels/expr/lexer.h"

/* A weak value comes from literals and scalars alone. It is held in 64 bits until it meets a value with a
 * type of its own, and is then built again in that one's precision. */
struct value {
    node_id node;
    bool is_weak;
    uint8_t unsigned_size; /* 1 or 2 if it is a u8 or a u16, or made from the bits of such values; else 0 */
    jm_type element;       /* its type as a new output, and its size beside a real; the node's may be wider */
    uint32_t fits;         /* of an integer, bit t: the type t (s32, u32, s64 or u64) can hold it */
};

enum {
    FITS_S64 = 1 << JM_S64,
    FITS_U64 = 1 << JM_U64,
    FITS_U63 = FITS_S64 | FITS_U64, /* also a widened result that cannot be negative */
    FITS_U32 = 1 << JM_U32 | FITS_U63,
    FITS_S32 = 1 << JM_S32 | FITS_S64,
    FITS_ALL = FITS_S32 | FITS_U32
};

/* What an expression is stored or cast to, which sets the least width of its arithmetic on integers. */
enum width { FOR_32_BITS, FOR_U32, FOR_64_BITS, FOR_U64, WIDTH_COUNT };

enum { RECAST_TYPES = 6 };

struct compiler {
    struct lexer lexer;
    struct builder builder;
    struct token subject; /* the operator, function or name that errors are about */
    enum width width;
    int recasts_cleared;
    node_id recasts[BUILDER_NODES][RECAST_TYPES]; /* each weak node in the other types, or 0 */
};

/* values.c */

static inline jm_type value_type(const struct compiler *compiler, struct value value) {
    return compiler->builder.nodes[value.node].type;
}

static inline bool value_fits(struct value value, jm_type type) {
    return value.fits >> type & 1;
}

static inline jm_type complex_of(jm_type real) {
    return real == JM_F64 ? JM_C128 : JM_C64;
}

/* The type in which elements are computed. */
jm_type widened(jm_type element);

struct value strong_value(node_id node, jm_type element);
struct value literal_value(struct compiler *compiler, jm_number number);
struct value scalar_value(struct compiler *compiler, int index, enum number_class class);
struct value zero_value(struct compiler *compiler, jm_type type);

/* The type in which an operator takes these arguments. */
jm_type common_type(struct compiler *compiler, const struct value *values, int count);

/* `type` is a node's type, of no narrower kind than the value's. */
node_id node_as(struct compiler *compiler, struct value value, jm_type type);

/* What a cast to the element type gives, and what a store to it should be given. */
struct value cast_value(struct compiler *compiler, struct value value, jm_type element);
node_id node_to_store(struct compiler *compiler, struct value value, jm_type element);

/* integers.c */

enum width width_for(jm_type element);
bool none_negative(const struct compiler *compiler, const struct value *values, int count);

/* A type that holds all the values, and the type in which the operation takes them. */
jm_type common_integer(struct compiler *compiler, const struct value *values, int count);
jm_type integer_type(struct compiler *compiler, enum ir_op op, const struct value *values, int count);

/* The value of `node`, which is the operation on these integers, not all of them weak. */
struct value integer_result(const struct compiler *compiler, enum ir_op op, node_id node,
                            const struct value *values, int count);

/* operators.c */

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
struct value is_true(struct compiler *compiler, struct value x);
struct value choose(struct compiler *compiler, struct value condition, struct value x, struct value y);

struct binary_operator {
    const char *symbol;
    int precedence;
    enum ir_op op;
    enum domain domain;
    enum { ARITHMETIC, COMPARISON, MIRRORED_COMPARISON, LOGICAL } form;
};

/* NULL if the token is none. */
const struct binary_operator *binary_operator_of(const struct token *token);
struct value apply_binary(struct compiler *compiler, const struct binary_operator *binary, struct value x,
                          struct value y);
struct value apply_unary(struct compiler *compiler, char symbol, struct value x);

/* functions.c */

enum { MAX_ARGUMENTS = 3 };

bool is_function(const struct token *name);
jm_type cast_named(const struct token *name); /* JM_TYPE_NONE if it names no cast */

/* Calls the function, or the cast, that the subject names. */
struct value call_function(struct compiler *compiler, const struct value *arguments, int count);

#endif
