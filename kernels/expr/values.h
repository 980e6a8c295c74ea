/* The values of expressions while a program is compiled, and their types. */
#pragma once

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
    bool goes_to_s32; /* what is being parsed is stored or cast to one */
    int recasts_cleared;
    node_id recasts[BUILDER_NODES][RECAST_TYPES]; /* each weak node in the other types, or 0 */
};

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

/* What an expression gives once it has failed. */
static inline struct value no_value(void) {
    return strong_value(0, JM_S32);
}

struct value literal_value(struct compiler *compiler, jm_number number);
struct value integer_literal(struct compiler *compiler, __int128 value);
struct value scalar_value(struct compiler *compiler, int index, enum number_class class);
