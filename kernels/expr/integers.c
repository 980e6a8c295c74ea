#include "kernels/expr/integers.h"

#include "proto/arithmetic.h"

enum width width_for(jm_type element) {
    if (element == JM_U32 || element == JM_U64)
        return element == JM_U32 ? FOR_U32 : FOR_U64;
    return type_size(type_part(element)) == 8 ? FOR_64_BITS : FOR_32_BITS;
}

static uint32_t fits_of_all(const struct value *values, int count) {
    uint32_t fits = FITS_ALL;
    for (int i = 0; i < count; i++)
        fits &= values[i].fits;
    return fits;
}

/* A weak k - 1 passes for unsigned beside a u64, where it wraps to the right result, but may be negative. */
bool none_negative(const struct compiler *compiler, const struct value *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i].is_weak && compiler->builder.nodes[values[i].node].argument_count)
            return false;
    return fits_of_all(values, count) & FITS_U64;
}

jm_type common_integer(struct compiler *compiler, const struct value *values, int count) {
    struct value all = {.fits = fits_of_all(values, count)};
    for (int i = 0; i < count && value_fits(all, JM_S64); i++)
        if (!values[i].is_weak && value_type(compiler, values[i]) == JM_U64) /* widened from a u32 */
            return none_negative(compiler, values, count) ? JM_U64 : JM_S64;
    for (int i = 0; i < count; i++)
        if (!values[i].is_weak && value_fits(all, value_type(compiler, values[i])))
            return value_type(compiler, values[i]);
    if (all.fits == FITS_U64)
        return JM_U64;
    for (int i = 0; i < count; i++)
        if (values[i].is_weak && !value_fits(values[i], JM_S64))
            lexer_fail(&compiler->lexer, compiler->subject.text,
                       "'%.*s' has a signed value and one of 2^63 or more, and no type holds both: cast one",
                       SPELLING(&compiler->subject));
    return JM_S64;
}

static bool may_overflow(enum ir_op op) {
    return (op >= IR_NEGATE && op <= IR_DIVIDE) || op == IR_SHIFT_LEFT;
}

static bool may_turn_negative(enum ir_op op) {
    return op == IR_NEGATE || op == IR_SUBTRACT || op == IR_NOT;
}

/* Whether an s32 may be too narrow for x times a u16, where x is a 16-bit value. */
static bool is_large_factor(const struct compiler *compiler, struct value x) {
    const struct ir_node *node = &compiler->builder.nodes[x.node];
    if (!x.is_weak)
        return x.unsigned_size == 2;
    return node->op != IR_CONSTANT || node->value.s64 > -INT16_MIN || node->value.s64 < INT16_MIN;
}

static bool outgrows_s32(const struct compiler *compiler, enum ir_op op, const struct value *values) {
    return op == IR_MULTIPLY && ((values[0].unsigned_size == 2 && is_large_factor(compiler, values[1])) ||
                                 (values[1].unsigned_size == 2 && is_large_factor(compiler, values[0])));
}

/* As abs(x), div(x, 3) and x % 7 of a u8 or a u16 are no larger than x, and not negative. */
static bool shrinks_unsigned(enum ir_op op, const struct value *values, int count) {
    return (op == IR_ABS || op == IR_DIVIDE || op == IR_MODULO) && values[0].unsigned_size &&
           (values[count - 1].unsigned_size ||
            (values[count - 1].is_weak && value_fits(values[count - 1], JM_U32)));
}

jm_type integer_type(struct compiler *compiler, enum ir_op op, const struct value *values, int count) {
    /* A mask beside a 64-bit integer is a pattern of bits, whatever its sign: x & ~15 must not saturate x. */
    if (op >= IR_AND && op <= IR_XOR && values[0].is_weak != values[1].is_weak) {
        struct value strong = values[values[0].is_weak];
        if (strong.fits == FITS_S64 || strong.fits == FITS_U64)
            return value_type(compiler, strong);
    }
    jm_type type = common_integer(compiler, values, count);
    /* A widened s32 stays signed in a difference with a u64, as it was before it was widened. */
    for (int i = 0; op == IR_SUBTRACT && compiler->width != FOR_U64 && i < count; i++)
        if (!values[0].is_weak && !values[1].is_weak && value_type(compiler, values[i]) == JM_S64)
            return JM_S64;
    if (type == JM_S32 && shrinks_unsigned(op, values, count))
        return type;
    if (type == JM_S32)
        return outgrows_s32(compiler, op, values) || (compiler->width != FOR_32_BITS && may_overflow(op))
                   ? JM_S64
                   : JM_S32;
    if (compiler->width < FOR_64_BITS || type == JM_S64 || (type == JM_U32 && !may_overflow(op)))
        return type;
    bool needs_sign = compiler->width == FOR_64_BITS && may_turn_negative(op);
    return needs_sign && fits_of_all(values, count) & FITS_S64 ? JM_S64 : JM_U64;
}

/* That of the widest argument, if each is a u8, a u16, a bool or a weak value that is not negative. */
static int common_unsigned_size(const struct value *values, int count) {
    int size = 0;
    for (int i = 0; i < count; i++) {
        if (values[i].is_weak ? !value_fits(values[i], JM_U32)
                              : !values[i].unsigned_size && values[i].element != JM_BOOL)
            return 0;
        size = MAX(size, values[i].unsigned_size);
    }
    return size;
}

/* A literal that x | 256 or max(x, 300) passes on may need more bits than x has. */
static int size_with_literals(const struct compiler *compiler, int size, const struct value *values,
                              int count) {
    for (int i = 0; size && i < count; i++) {
        const struct ir_node *node = &compiler->builder.nodes[values[i].node];
        if (values[i].is_weak && node->op == IR_CONSTANT && node->value.s64 > UINT8_MAX)
            size = node->value.s64 > UINT16_MAX ? 0 : 2;
    }
    return size;
}

struct value integer_result(const struct compiler *compiler, enum ir_op op, node_id node,
                            const struct value *values, int count) {
    jm_type type = compiler->builder.nodes[node].type;
    bool all_truths = true, all_narrow = true, holds_wide_sum = false;
    for (int i = 0; i < count; i++) {
        holds_wide_sum |=
            !values[i].is_weak && values[i].element == JM_S32 && value_type(compiler, values[i]) == JM_S64;
        all_truths &= values[i].element == JM_BOOL;
        all_narrow &=
            values[i].is_weak ? value_fits(values[i], JM_S32) : widened(values[i].element) == JM_S32;
    }
    bool keeps_bits = op == IR_MIN || op == IR_MAX || op == IR_SELECT || (op >= IR_AND && op <= IR_XOR);
    struct value result = strong_value(node, all_truths && keeps_bits ? JM_BOOL : type);
    if (type == JM_S32 && (keeps_bits || op == IR_SHIFT_RIGHT || shrinks_unsigned(op, values, count)))
        result.unsigned_size = common_unsigned_size(values, count);
    if (keeps_bits && op != IR_AND && op != IR_MIN)
        result.unsigned_size = size_with_literals(compiler, result.unsigned_size, values, count);
    if (result.unsigned_size && compiler->width == FOR_U64)
        result.fits |= FITS_U64;
    if (type_size(type) < 8)
        return result;
    bool stays_natural = none_negative(compiler, values, count) && !may_turn_negative(op);
    bool was_widened = type == JM_S64 || compiler->width == FOR_64_BITS;
    if (stays_natural && was_widened && compiler->width != FOR_32_BITS &&
        fits_of_all(values, count) & FITS_S64)
        result.fits = FITS_U63;
    if (op == IR_MULTIPLY && values[0].unsigned_size && values[1].unsigned_size)
        result = (struct value){.node = node, .element = JM_U32, .fits = FITS_U63};
    else if (all_narrow && (compiler->width == FOR_U32 || (compiler->width == FOR_32_BITS && holds_wide_sum)))
        result.element = JM_S32; /* a real beside it needs no f64 */
    return result;
}
