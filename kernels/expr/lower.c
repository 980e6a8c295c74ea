/* Rewrites a program into what back ends run: each complex value is two real ones, and acc has one type. */
#include <stdlib.h>

#include "kernels/expr/complex.h"
#include "kernels/expr/expr.h"

struct lowering {
    struct builder builder;
    jm_type sum;
    bool keeps_shapes; /* a reduction counts the elements of its argument */
    struct pair values[IR_MAX_NODES];
};

const struct ir_node *ir_store_of(const struct ir_program *program, int operand) {
    for (uint32_t i = 0; i < program->node_count; i++)
        if (program->nodes[i].op == IR_STORE && program->nodes[i].index == operand)
            return &program->nodes[i];
    return NULL;
}

jm_type expr_written_type(const struct ir_program *program, int operand) {
    const struct ir_node *store = ir_store_of(program, operand);
    return store ? store->value.u32 : JM_TYPE_NONE;
}

jm_type expr_sum_type(const struct ir_program *program, jm_type otherwise) {
    jm_type sum = JM_TYPE_NONE;
    for (uint32_t i = 0; i < program->node_count; i++)
        if (program->nodes[i].op == IR_ACC && type_size(program->nodes[i].type) > type_size(sum))
            sum = program->nodes[i].type;
    return sum ? sum : otherwise;
}

/* The s32 that a 64-bit sum would have wrapped to. */
static node_id wrapped_sum(struct builder *builder) {
    node_id half = build_constant(builder, JM_S64, (jm_number){.kind = JM_INTEGER, .as.integer = 32});
    node_id raised =
        build_op(builder, IR_SHIFT_LEFT, JM_S64, build_op(builder, IR_ACC, JM_S64, 0, 0, 0), half, 0);
    node_id low = build_op(builder, IR_SHIFT_RIGHT, JM_S64, raised, half, 0);
    return build(builder,
                 (struct ir_node){.op = IR_CONVERT, .type = JM_S32, .index = JM_S32, .arguments = {low}});
}

static node_id equals(struct builder *builder, jm_type type, node_id x, double constant) {
    return build_op(builder, IR_EQUAL, JM_S32, x, build_real(builder, type, constant), 0);
}

/* Mends what some libraries get wrong: a square is exact, and a zero remainder has the sign of x. */
static node_id mended(struct builder *builder, const struct ir_node *node, node_id result, node_id x,
                      node_id y) {
    jm_type type = node->type;
    if (node->op == IR_POW)
        return build_op(builder, IR_SELECT, type, equals(builder, type, y, 2),
                        build_op(builder, IR_MULTIPLY, type, x, x, 0), result);
    if (node->op == IR_REMAINDER)
        return build_op(builder, IR_SELECT, type, equals(builder, type, result, 0),
                        build_op(builder, IR_COPYSIGN, type, result, x, 0), result);
    return result;
}

/* One half of a node that treats the two halves alike. A real node has only the half 0. */
static node_id lower_half(struct builder *builder, struct ir_node node, const struct pair *arguments,
                          int half) {
    node.type = type_part(node.type);
    for (int i = 0; i < node.argument_count; i++)
        node.arguments[i] = half && arguments[i].im ? arguments[i].im : arguments[i].re;
    if (node.op == IR_LOAD || node.op == IR_TAKE || node.op == IR_STORE || node.op == IR_SCALAR ||
        node.op == IR_ACC)
        node.part = half;
    if (node.op == IR_STORE)
        node.value.u32 = 0;
    if (node.op == IR_CONVERT)
        node.index = type_part(node.index);
    return build(builder, node);
}

/* x, broadcast to the shape that it has beside `other`. */
static node_id shaped_like(struct builder *builder, node_id x, node_id other) {
    const struct ir_node *one = &builder->nodes[x], *two = &builder->nodes[other];
    bool are_halves = one->op == two->op && one->index == two->index && one->part != two->part &&
                      one->arguments[0] == two->arguments[0];
    if (x == other || are_halves || is_plain_constant(two))
        return x;
    return build_op(builder, IR_SELECT, one->type, build_op(builder, IR_EQUAL, JM_S32, other, other, 0), x,
                    x);
}

/* The halves of x + 1i differ in shape, which matters once they part. */
static struct pair with_one_shape(struct builder *builder, struct pair z) {
    return z.im ? (struct pair){shaped_like(builder, z.re, z.im), shaped_like(builder, z.im, z.re)} : z;
}

static struct pair lower_complex(struct lowering *lowering, enum ir_op op, struct pair x, struct pair y) {
    struct builder *builder = &lowering->builder;
    struct pair result = complex_operation(builder, op, x, y);
    if (lowering->keeps_shapes && op == IR_POW && is_plain_constant(&builder->nodes[result.re]))
        result.re = shaped_like(builder, result.re, with_one_shape(builder, x).re); /* a power of 0 */
    return result;
}

static struct pair lower_node(struct lowering *lowering, const struct ir_node *node) {
    struct builder *builder = &lowering->builder;
    struct pair x[3] = {{0}};
    for (int i = 0; i < node->argument_count; i++)
        x[i] = lowering->values[node->arguments[i]];
    if (lowering->keeps_shapes && (node->op == IR_REDUCE || node->op == IR_REAL || node->op == IR_IMAG))
        x[0] = with_one_shape(builder, x[0]);
    if (node->op == IR_COMPLEX)
        return (struct pair){x[0].re, x[1].re};
    bool by_halves =
        node->op == IR_STORE || node->op == IR_CONVERT || node->op == IR_SELECT || node->op == IR_REDUCE;
    if (!by_halves && (x[0].im || x[1].im))
        return lower_complex(lowering, node->op, x[0], x[1]);
    if (node->op == IR_ACC && node->type != lowering->sum)
        return (struct pair){wrapped_sum(builder), 0};
    node_id re = mended(builder, node, lower_half(builder, *node, x, 0), x[0].re, x[1].re);
    return (struct pair){re, type_is_complex(node->type) ? lower_half(builder, *node, x, 1) : 0};
}

jm_status ir_lower(const struct ir_program *program, struct ir_program **lowered, struct failure *failure) {
    *lowered = NULL;
    struct lowering *lowering = malloc(sizeof *lowering);
    if (!lowering)
        return FAIL_NO_MEMORY(failure);
    builder_start(&lowering->builder);
    lowering->keeps_shapes = program->reduction_count > 0;
    lowering->sum = expr_sum_type(program, JM_TYPE_NONE);
    for (uint32_t i = 0; i < program->node_count && !lowering->builder.overflowed; i++)
        lowering->values[i] = lower_node(lowering, &program->nodes[i]);
    jm_status status = builder_finish(&lowering->builder, lowered, failure);
    free(lowering);
    return status;
}
