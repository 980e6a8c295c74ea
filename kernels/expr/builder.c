#include "kernels/expr/builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/trim.h"

void builder_start(struct builder *builder) {
    builder->count = 1;
    builder->overflowed = false;
    memset(builder->buckets, 0, sizeof builder->buckets);
    builder->nodes[0] = (struct ir_node){.op = IR_CONSTANT, .type = JM_S32};
}

static node_id intern(struct builder *builder, const struct ir_node *node) {
    uint64_t words[sizeof *node / sizeof(uint64_t)], hash = 0;
    memcpy(words, node, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    node_id *bucket = &builder->buckets[(hash >> 56) % BUILDER_BUCKETS];
    for (node_id id = *bucket; id; id = builder->next_in_bucket[id])
        if (memcmp(words, (const char *)&builder->nodes[id], sizeof words) == 0)
            return id;
    if (builder->count == BUILDER_NODES) {
        builder->overflowed = true;
        return 0;
    }
    node_id id = builder->count++;
    builder->nodes[id] = *node;
    builder->next_in_bucket[id] = *bucket;
    *bucket = id;
    return id;
}

node_id build_constant(struct builder *builder, jm_type type, jm_number number) {
    return intern(
        builder, &(struct ir_node){.op = IR_CONSTANT, .type = type, .value = value_of_number(type, &number)});
}

node_id build_real(struct builder *builder, jm_type type, double real) {
    return build_constant(builder, type, (jm_number){.kind = JM_REAL, .as.real = real});
}

/* For + - * / and sqrt, rounding the double result to f32 gives what f32 arithmetic would. */
static bool fold(enum ir_op op, double x, double y, double *result) {
    switch (op) {
    case IR_NEGATE:
    case IR_ABS:
        *result = op == IR_ABS ? fabs(x) : -x;
        return true;
    case IR_ADD:
    case IR_SUBTRACT:
        *result = op == IR_ADD ? x + y : x - y;
        return true;
    case IR_MULTIPLY:
    case IR_DIVIDE:
        *result = op == IR_MULTIPLY ? x * y : x / y;
        return true;
    case IR_MIN:
    case IR_MAX:
        *result = isnan(y) || (op == IR_MIN ? y < x : y > x) ? y : x;
        return true;
    case IR_EQUAL:
    case IR_LESS:
        *result = op == IR_EQUAL ? x == y : x < y;
        return true;
    case IR_EXP:
    case IR_LOG:
        *result = op == IR_EXP ? exp(x) : log(x);
        return true;
    case IR_SQRT:
    case IR_POW:
        *result = op == IR_SQRT ? sqrt(x) : pow(x, y);
        return true;
    default:
        return false;
    }
}

static bool real_constant(const struct ir_node *node, double *real) {
    if (!is_plain_constant(node) || !type_is_real(node->type))
        return false;
    *real = node->type == JM_F32 ? node->value.f32 : node->value.f64;
    return true;
}

/* An equal but simpler node, or 0. */
static node_id simplify(struct builder *builder, const struct ir_node *node) {
    const struct ir_node *first = &builder->nodes[node->arguments[0]];
    if (node->op == IR_SELECT && is_plain_constant(first))
        return node->arguments[first->value.s32 ? 1 : 2];
    if (node->op == IR_NEGATE && first->op == IR_NEGATE)
        return first->arguments[0];
    double x = 0, y = 0, result = 0;
    if (!real_constant(first, &x) ||
        (node->argument_count > 1 && !real_constant(&builder->nodes[node->arguments[1]], &y)) ||
        !fold(node->op, x, y, &result))
        return 0;
    if (node->type == JM_S32)
        return build_constant(builder, JM_S32, (jm_number){.kind = JM_INTEGER, .as.integer = result != 0});
    return build_real(builder, node->type, result);
}

node_id build(struct builder *builder, struct ir_node node) {
    node.argument_count = (node.arguments[0] != 0) + (node.arguments[1] != 0) + (node.arguments[2] != 0);
    node_id simpler = node.argument_count ? simplify(builder, &node) : 0;
    return simpler ? simpler : intern(builder, &node);
}

node_id build_op(struct builder *builder, enum ir_op op, jm_type type, node_id x, node_id y, node_id z) {
    return build(builder, (struct ir_node){.op = op, .type = type, .arguments = {x, y, z}});
}

node_id build_reduction(struct builder *builder, enum ir_reduction reduction, enum ir_axis axis, int k,
                        node_id x, node_id index) {
    struct ir_node node = {
        .op = IR_REDUCE, .arguments = {x, index}, .reduction = reduction, .axis = axis, .k = k};
    node.type = ir_gives_index(&node) ? JM_S64 : builder->nodes[x].type;
    return build(builder, node);
}

struct emitter {
    const struct builder *builder;
    struct ir_program *program;
    uint16_t places[BUILDER_NODES]; /* 1 + a node's index in the program; 0 until it is there */
};

static void note_uses(struct ir_program *program, const struct ir_node *node) {
    if (node->op == IR_LOAD || node->op == IR_TAKE)
        program->read |= 1U << node->index;
    if (node->op == IR_TAKE)
        program->tables |= 1U << node->index;
    if (node->op == IR_STORE)
        program->written |= 1U << node->index;
    bool gives_position = ir_gives_index(node) && node->argument_count == 1;
    if (node->op == IR_ROW || node->op == IR_COL || node->op == IR_BATCH || gives_position)
        program->uses_coordinates = 1;
    program->reduction_count += node->op == IR_REDUCE;
}

/* Depth first, which also keeps few values alive at once. */
static uint16_t emit(struct emitter *emitter, node_id id) {
    if (emitter->places[id])
        return emitter->places[id] - 1;
    struct ir_program *program = emitter->program;
    struct ir_node node = emitter->builder->nodes[id];
    for (int i = 0; i < node.argument_count; i++)
        node.arguments[i] = emit(emitter, node.arguments[i]);
    note_uses(program, &node);
    program->nodes[program->node_count++] = node;
    emitter->places[id] = program->node_count;
    return program->node_count - 1;
}

static size_t program_size(size_t node_count) {
    return sizeof(struct ir_program) + node_count * sizeof(struct ir_node);
}

static jm_status refuse_length(struct failure *failure) {
    return INVALID("the program needs more than %d operations", IR_MAX_NODES);
}

jm_status builder_finish(const struct builder *builder, struct ir_program **program,
                         struct failure *failure) {
    if (builder->overflowed)
        return refuse_length(failure);
    struct emitter emitter;
    emitter.builder = builder;
    emitter.program = calloc(1, program_size(builder->count));
    if (!emitter.program)
        return FAIL_NO_MEMORY(failure);
    memset(emitter.places, 0, builder->count * sizeof *emitter.places);
    for (int id = 1; id < builder->count; id++)
        if (builder->nodes[id].op == IR_STORE)
            emit(&emitter, builder->nodes[id].arguments[0]);
    for (int id = 1; id < builder->count; id++)
        if (builder->nodes[id].op == IR_STORE)
            emit(&emitter, id);
    if (emitter.program->node_count > IR_MAX_NODES) {
        free(emitter.program);
        return refuse_length(failure);
    }
    *program = trimmed(emitter.program, program_size(emitter.program->node_count));
    return JM_OK;
}
