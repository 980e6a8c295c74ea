/* From a lowered program to instructions on a small set of registers. */
#include <stdlib.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/interpreter_code.h"

enum { MAX_SPAN = 512, CROSSING_COLUMNS = 32, INSTRUCTIONS_PER_NODE = MAX_CAST_OPS + 1 };

struct compiler {
    struct interpreter *result;
    bool transposed;
    int register_count, free_count;
    uint16_t register_of[IR_MAX_NODES], uses_left[MAX_REGISTERS], free_registers[MAX_REGISTERS];
    uint16_t node_uses[IR_MAX_NODES];
};

static bool is_uniform(const struct ir_node *node) {
    return node->op == IR_CONSTANT || node->op == IR_SCALAR;
}

/* A result never shares a register with an argument, whose elements may be narrower. */
static uint16_t emit(struct compiler *compiler, struct instruction instruction, int argument_count) {
    if (instruction.action != DO_STORE) {
        instruction.out = compiler->free_count ? compiler->free_registers[--compiler->free_count]
                                               : compiler->register_count++;
        compiler->uses_left[instruction.out] = 1;
    }
    for (int i = 0; i < argument_count; i++) {
        uint16_t in = instruction.in[i];
        if (in >= compiler->result->fill_count && --compiler->uses_left[in] == 0)
            compiler->free_registers[compiler->free_count++] = in;
    }
    compiler->result->code[compiler->result->count++] = instruction;
    return instruction.out;
}

static uint16_t emit_cast(struct compiler *compiler, uint16_t value, jm_type from, jm_type to) {
    struct cast cast = cast_between(compiler->result->isa, from, to);
    for (int i = 0; i < cast.op_count; i++)
        value = emit(compiler, (struct instruction){DO_COMPUTE, .in = {value}, .op = cast.ops[i]}, 1);
    return value;
}

/* Loads or stores the part of an operand, or of acc, that the node names. */
static uint16_t emit_access(struct compiler *compiler, const struct ir_node *node, uint16_t value) {
    const struct problem *problem = compiler->result->problem;
    const struct operand sums = {.type = problem->sum_type, .packed_rows = 1, .col_stride = 1};
    bool is_acc = node->op == IR_ACC;
    const struct operand *operand = is_acc ? &sums : &problem->operands[node->index];
    jm_type part = type_part(operand->type);
    struct instruction access = {.slot = is_acc ? SLOT_ACC : node->index,
                                 .offset = node->part * type_size(part),
                                 .layout = layout_of(operand, compiler->transposed && !is_acc)};
    access.layout.size = type_size(part);
    access.action = node->op == IR_STORE ? DO_STORE : DO_LOAD;
    if (access.action == DO_LOAD)
        return emit_cast(compiler, emit(compiler, access, 0), part, node->type);
    access.in[0] = emit_cast(compiler, value, node->type, part);
    return emit(compiler, access, 1);
}

static uint16_t emit_node(struct compiler *compiler, const struct ir_node *node) {
    const struct ir_node *nodes = compiler->result->problem->program->nodes;
    struct instruction instruction = {.action = DO_COMPUTE};
    jm_type type = node->type;
    for (int i = 0; i < node->argument_count; i++) {
        instruction.in[i] = compiler->register_of[node->arguments[i]];
        type = nodes[node->arguments[i]].type;
    }
    switch (node->op) {
    case IR_LOAD:
    case IR_ACC:
    case IR_STORE:
        return emit_access(compiler, node, instruction.in[0]);
    case IR_CONVERT:
        return emit_cast(compiler, emit_cast(compiler, instruction.in[0], type, node->index), node->index,
                         node->type);
    case IR_ROW:
    case IR_COL:
        instruction.action = (node->op == IR_ROW) != compiler->transposed ? DO_ROW : DO_COLUMN;
        break;
    case IR_BATCH:
        instruction.action = DO_BATCH;
        break;
    default:
        instruction.op = compiler->result->isa->arithmetic->ops[node->op][type];
    }
    return emit(compiler, instruction, node->argument_count);
}

static void emit_program(struct compiler *compiler, const struct ir_program *program) {
    struct interpreter *result = compiler->result;
    int stores = 0;
    for (uint32_t i = 0; i < program->node_count; i++) {
        const struct ir_node *node = &program->nodes[i];
        for (int j = 0; j < node->argument_count; j++)
            compiler->node_uses[node->arguments[j]]++;
        stores += node->op == IR_STORE;
        if (is_uniform(node))
            compiler->register_of[i] = emit(compiler, (struct instruction){DO_FILL, .node = node}, 0);
    }
    result->fill_count = result->count;
    result->has_one_store = stores == 1;
    for (uint32_t i = 0; i < program->node_count; i++) {
        if (is_uniform(&program->nodes[i]))
            continue;
        compiler->register_of[i] = emit_node(compiler, &program->nodes[i]);
        if (program->nodes[i].op != IR_STORE)
            compiler->uses_left[compiler->register_of[i]] += compiler->node_uses[i] - 1;
    }
}

struct interpreter *interpreter_new(const struct isa *isa, const struct problem *problem, bool transposed) {
    size_t capacity = (size_t)problem->program->node_count * INSTRUCTIONS_PER_NODE;
    struct interpreter *result = malloc(sizeof *result + capacity * sizeof *result->code);
    if (!result)
        return NULL;
    *result = (struct interpreter){.isa = isa, .problem = problem};
    struct compiler compiler = {.result = result, .transposed = transposed};
    emit_program(&compiler, problem->program);

    /* The extra line keeps registers from falling in the same sets of the cache. */
    int64_t room = REGISTER_FILE_BYTES / MAX(compiler.register_count, 1) - CACHE_LINE;
    result->span = (int)MIN(room / (int)sizeof(double) & -VECTOR_GRAIN, MAX_SPAN);
    result->span_columns =
        MIN(program_crosses(problem, transposed) ? CROSSING_COLUMNS : MAX_SPAN, result->span);
    result->register_bytes = result->span * (int)sizeof(double) + CACHE_LINE;
    result->streams = !problem->is_product && problem->m * problem->n > MIB;
    struct interpreter *trimmed = realloc(result, sizeof *result + result->count * sizeof *result->code);
    return trimmed ? trimmed : result;
}

static double access_cost(const struct operand *operand, bool transposed) {
    struct layout layout = layout_of(operand, transposed);
    bool is_vector = !type_is_complex(operand->type) && (rows_are_dense(&layout) || !layout.column_stride);
    return is_vector ? 0.1 * layout.size : 1.5;
}

double program_cost(const struct problem *problem, bool transposed) {
    double cycles = 0;
    for (uint32_t i = 0; i < problem->program->node_count; i++) {
        const struct ir_node *node = &problem->program->nodes[i];
        if (node->op == IR_LOAD || node->op == IR_STORE)
            cycles += access_cost(&problem->operands[node->index], transposed);
        else if (node->op == IR_FMOD || node->op == IR_REMAINDER)
            cycles += 300; /* up to 6,000, as the quotient grows */
        else if (node->op > IR_EXP)
            cycles += 20;
        else if (node->op >= IR_SIGMOID || node->op == IR_DIVIDE || node->op == IR_MODULO)
            cycles += 2;
        else if (!is_uniform(node))
            cycles += 0.1;
    }
    return cycles;
}

bool program_crosses(const struct problem *problem, bool transposed) {
    for (uint32_t used = problem->program->read | problem->program->written; used; used &= used - 1) {
        struct layout layout = layout_of(&problem->operands[__builtin_ctz(used)], transposed);
        if (llabs(layout.column_stride) >= CACHE_LINE && llabs(layout.row_stride) == layout.size)
            return true;
    }
    return false;
}
