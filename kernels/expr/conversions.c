#include "kernels/expr/conversions.h"

#include <string.h>

#include "kernels/expr/integers.h"

struct value zero_value(struct compiler *compiler, jm_type type) {
    return strong_value(node_as(compiler, integer_literal(compiler, 0), type), type);
}

jm_type common_type(struct compiler *compiler, const struct value *values, int count) {
    bool any_float = false, any_complex = false, strong_float = false, strong_wide = false;
    for (int i = 0; i < count; i++) {
        jm_type type = value_type(compiler, values[i]);
        any_float |= !type_is_integer(type);
        any_complex |= type_is_complex(type);
        strong_float |= !values[i].is_weak && !type_is_integer(type);
        bool is_widened = type_is_integer(type) && compiler->width >= FOR_64_BITS;
        strong_wide |= !values[i].is_weak && (is_widened || type_size(type_part(values[i].element)) == 8);
    }
    if (!any_float)
        return common_integer(compiler, values, count);
    jm_type part = strong_float && !strong_wide ? JM_F32 : JM_F64;
    return any_complex ? complex_of(part) : part;
}

static node_id convert(struct compiler *compiler, node_id id, jm_type element) {
    struct ir_node node = {.op = IR_CONVERT, .type = widened(element), .index = element, .arguments = {id}};
    return build(&compiler->builder, node);
}

static jm_number weak_constant(const struct ir_node *node) {
    jm_number_kind kind = node->type == JM_F64 ? JM_REAL : node->type == JM_U64 ? JM_UNSIGNED : JM_INTEGER;
    return (jm_number){.kind = kind, .as.unsigned_integer = node->value.u64};
}

/* Whether the operation means the same on integers as on reals. */
static bool works_on_reals(const struct ir_node *node) {
    bool integers_only = node->op == IR_DIVIDE || (node->op >= IR_MODULO && node->op <= IR_SHIFT_RIGHT);
    return !(type_is_integer(node->type) && integers_only);
}

static node_id recast(struct compiler *compiler, node_id id, jm_type part);

static node_id build_again(struct compiler *compiler, node_id id, jm_type part) {
    struct ir_node node = compiler->builder.nodes[id];
    if (node.op == IR_CONSTANT)
        return build_constant(&compiler->builder, part, weak_constant(&node));
    if (node.op == IR_CONVERT)
        return convert(compiler, node.arguments[0], part);
    if (type_is_real(part) && !works_on_reals(&node))
        return convert(compiler, id, part);
    node.type = type_is_complex(node.type) ? complex_of(part) : part;
    for (int i = node.op == IR_SELECT ? 1 : 0; i < node.argument_count; i++)
        node.arguments[i] = recast(compiler, node.arguments[i], part);
    return build(&compiler->builder, node);
}

/* A weak node in another type; a complex one stays complex, with `part` as the type of its halves. */
static node_id recast(struct compiler *compiler, node_id id, jm_type part) {
    if (type_part(compiler->builder.nodes[id].type) == part)
        return id;
    for (; compiler->recasts_cleared <= id; compiler->recasts_cleared++)
        memset(compiler->recasts[compiler->recasts_cleared], 0, sizeof *compiler->recasts);
    node_id *known = &compiler->recasts[id][type_is_real(part) ? part - JM_F64 : part - JM_S32 + 2];
    if (!*known && !compiler->builder.overflowed)
        *known = build_again(compiler, id, part);
    return *known;
}

static node_id with_zero_imag(struct compiler *compiler, node_id real) {
    jm_type part = compiler->builder.nodes[real].type;
    node_id zero = build_real(&compiler->builder, part, 0);
    return build_op(&compiler->builder, IR_COMPLEX, complex_of(part), real, zero, 0);
}

node_id node_as(struct compiler *compiler, struct value value, jm_type type) {
    jm_type from = value_type(compiler, value);
    if (type_is_complex(type) && !type_is_complex(from))
        return with_zero_imag(compiler, node_as(compiler, value, type_part(type)));
    if (value.is_weak)
        return recast(compiler, value.node, type_part(type));
    return from == type ? value.node : convert(compiler, value.node, type);
}

struct value compare_as(struct compiler *compiler, enum ir_op op, jm_type type, struct value x,
                        struct value y) {
    node_id left = node_as(compiler, x, type), right = node_as(compiler, y, type);
    return strong_value(build_op(&compiler->builder, op, JM_S32, left, right, 0), JM_BOOL);
}

struct value is_true(struct compiler *compiler, struct value x) {
    if (x.element == JM_BOOL)
        return x;
    struct value zero = integer_literal(compiler, 0);
    return compare_as(compiler, IR_NOT_EQUAL, common_type(compiler, (struct value[]){x, zero}, 2), x, zero);
}

/* A weak value in f32, such that a literal or scalar is not rounded twice on its way to a narrower float. */
static node_id weak_for_narrow_float(struct compiler *compiler, struct value value) {
    struct ir_node node = compiler->builder.nodes[value.node];
    if (node.op == IR_CONSTANT) {
        jm_number number = weak_constant(&node);
        return build_real(&compiler->builder, JM_F32, number_rounded_to_odd(&number));
    }
    if (node.op != IR_SCALAR)
        return recast(compiler, value.node, JM_F32);
    node.type = type_is_complex(node.type) ? JM_C64 : JM_F32;
    node.value.u32 = IR_SCALAR_TO_ODD;
    return build(&compiler->builder, node);
}

/* The node from which one rounding gives the element. */
static node_id before_rounding(struct compiler *compiler, struct value value, jm_type element) {
    jm_type from = value_type(compiler, value), part = type_part(widened(element));
    if (type_is_complex(from) && !type_is_complex(element)) {
        lexer_fail(
            &compiler->lexer, compiler->subject.text,
            "a complex value cannot be stored to '%.*s', which is real (%s): use real(), imag() or abs()",
            SPELLING(&compiler->subject), type_name(element));
        return 0;
    }
    node_id node = value.node;
    if (element == JM_BOOL)
        node = is_true(compiler, value).node;
    else if (value.is_weak && type_is_integer(element))
        node = recast(compiler, node, value_fits(value, part) ? part : type_part(from));
    else if (value.is_weak)
        node = widened(element) == element ? recast(compiler, node, part)
                                           : weak_for_narrow_float(compiler, value);
    else if (type_is_complex(element) && type_is_integer(from))
        node = convert(compiler, node, part);
    return type_is_complex(element) && !type_is_complex(from) ? with_zero_imag(compiler, node) : node;
}

struct value cast_value(struct compiler *compiler, struct value value, jm_type element) {
    value.unsigned_size = strong_value(value.node, element).unsigned_size; /* s32(x & 15) has 32 bits */
    if (!value.is_weak && value.element == element && value_type(compiler, value) == widened(element))
        return type_size(element) == 8 ? strong_value(value.node, element) : value;
    node_id node = before_rounding(compiler, value, element);
    bool is_exact = element == JM_BOOL || compiler->builder.nodes[node].type == element;
    return strong_value(is_exact ? node : convert(compiler, node, element), element);
}

node_id node_to_store(struct compiler *compiler, struct value value, jm_type element) {
    node_id id = before_rounding(compiler, value, element);
    const struct ir_node *node = &compiler->builder.nodes[id];
    return node->op == IR_CONVERT && node->index == element ? node->arguments[0] : id;
}
