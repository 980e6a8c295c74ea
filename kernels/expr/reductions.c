#include "kernels/expr/reductions.h"

#include <string.h>

#include "kernels/expr/conversions.h"
#include "kernels/expr/operators.h"

static const char *const names[] = {
    [REDUCE_SUM] = "sum",       [REDUCE_MEAN] = "mean",     [REDUCE_LOGSUMEXP] = "logsumexp",
    [REDUCE_MAX] = "max",       [REDUCE_MIN] = "min",       [REDUCE_TOP] = "top",
    [REDUCE_ARGMAX] = "argmax", [REDUCE_ARGMIN] = "argmin", [REDUCE_ARGTOP] = "argtop"};

struct reducer reducer_named(const struct token *name) {
    enum { PREFIX = sizeof "row_" - 1 };
    bool is_row = name->length > PREFIX && memcmp(name->text, "row_", PREFIX) == 0;
    bool is_column = name->length > PREFIX && memcmp(name->text, "col_", PREFIX) == 0;
    if (!is_row && !is_column)
        return (struct reducer){0};
    struct token rest = {.text = name->text + PREFIX, .length = name->length - PREFIX};
    for (enum ir_reduction reduction = REDUCE_SUM; reduction <= REDUCE_ARGTOP; reduction++)
        if (token_is(&rest, names[reduction]) && (is_row || !reduction_is_top(reduction)))
            return (struct reducer){reduction, is_row ? ALONG_ROW : ALONG_COLUMN};
    return (struct reducer){0};
}

/* FOR_U32 is the width in which no s32 wraps, and no f32 becomes an f64. What compares has no other, so that
 * a maximum and its index, which go to different types, come from the same values. */
enum width width_within(enum ir_reduction reduction, enum width outer) {
    return reduction < REDUCE_MAX && outer > FOR_U32 ? outer : FOR_U32;
}

static int read_k(struct compiler *compiler, struct value k) {
    const struct ir_node *node = &compiler->builder.nodes[k.node];
    if (k.is_weak && node->op == IR_CONSTANT && node->type == JM_S64 && node->value.s64 >= 1 &&
        node->value.s64 <= IR_MAX_TOP)
        return (int)node->value.s64;
    lexer_fail(&compiler->lexer, compiler->subject.text, "the k of '%.*s' must be a literal from 1 to %d",
               SPELLING(&compiler->subject), IR_MAX_TOP);
    return 1;
}

/* The argument in the type in which it is reduced. */
static struct value accumulated(struct compiler *compiler, enum ir_reduction reduction, struct value x) {
    if (x.is_weak)
        x = cast_value(compiler, x, x.element);
    jm_type type = value_type(compiler, x);
    if (reduction >= REDUCE_MAX)
        return x;
    if (type_is_integer(type))
        type = reduction != REDUCE_SUM ? JM_F64 : type_is_unsigned(type) ? JM_U64 : JM_S64;
    return strong_value(node_as(compiler, x, type), type);
}

struct value call_reduction(struct compiler *compiler, const struct value *arguments) {
    struct reducer reducer = reducer_named(&compiler->subject);
    enum ir_reduction reduction = reducer.reduction;
    if (!check_domain(compiler, reduction <= REDUCE_MEAN ? NUMBERS : ORDERED, arguments, 1))
        return no_value();
    int k = reduction_is_top(reduction) ? read_k(compiler, arguments[1]) : 1;
    struct value result = accumulated(compiler, reduction, arguments[0]);
    result.node = build_reduction(&compiler->builder, reduction, reducer.axis, k, result.node, 0);
    return reduction >= REDUCE_ARGMAX ? strong_value(result.node, JM_S64) : result;
}
