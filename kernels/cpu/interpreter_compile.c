/* From a lowered program to instructions on a small set of registers. */
#include <stdlib.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/interpreter_code.h"
#include "proto/trim.h"

enum { MAX_SPAN = 512, CROSSING_COLUMNS = 32, INSTRUCTIONS_PER_NODE = MAX_CAST_OPS + 1 };

struct compiler {
    struct interpreter *result;
    const struct listing *listing;
    bool transposed;
    int register_count, free_count;
    uint16_t register_of[MAX_LISTING_NODES], uses_left[MAX_REGISTERS], free_registers[MAX_REGISTERS];
    uint16_t node_uses[MAX_LISTING_NODES];
};

static bool is_uniform(const struct ir_node *node) {
    return node->op == IR_CONSTANT || node->op == IR_SCALAR;
}

/* A result never shares a register with an argument, whose elements may be narrower. */
static uint16_t emit(struct compiler *compiler, struct instruction instruction, int argument_count) {
    if (instruction.action != DO_STORE && instruction.action != DO_FOLD) {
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

/* Loads, takes or stores the part of an operand, or of acc, that the node names. */
static uint16_t emit_access(struct compiler *compiler, const struct ir_node *node, uint16_t value) {
    const struct problem *problem = compiler->result->problem;
    const struct operand sums = {.type = problem->sum_type, .packed_rows = 1, .col_stride = 1};
    bool is_acc = node->op == IR_ACC || node->index == SLOT_ACC;
    const struct operand *operand = is_acc ? &sums : &problem->operands[node->index];
    jm_type part = type_part(operand->type);
    struct instruction access = {
        .in = {value},
        .slot = is_acc ? SLOT_ACC : node->index,
        .offset = node->part * type_size(part),
        .layout = layout_of(operand, compiler->transposed && !is_acc && node->op != IR_TAKE)};
    access.layout.size = type_size(part);
    access.action = node->op == IR_STORE ? DO_STORE : node->op == IR_TAKE ? DO_TAKE : DO_LOAD;
    const bool is_store = access.action == DO_STORE;
    /* A segment may have other strides. */
    if (access.action != DO_TAKE && rows_are_dense(&access.layout) && !access.layout.row_shift &&
        !is_attention(problem))
        access.convert =
            cast_between(compiler->result->isa, is_store ? node->type : part, is_store ? part : node->type)
                .whole;
    if (access.convert)
        return emit(compiler, access, node->argument_count);
    if (!is_store)
        return emit_cast(compiler, emit(compiler, access, node->argument_count), part, node->type);
    access.in[0] = emit_cast(compiler, value, node->type, part);
    return emit(compiler, access, 1);
}

static uint16_t emit_held(struct compiler *compiler, const struct line *line, uint16_t value) {
    const struct held *held = &line->held;
    struct instruction access = {line->node.op == IR_STORE ? DO_STORE : DO_LOAD, .in = {value},
                                 .slot = SLOT_HELD, .offset = held->offset};
    access.layout = (struct layout){compiler->transposed ? held->column_stride : held->row_stride,
                                    compiler->transposed ? held->row_stride : held->column_stride,
                                    .size = type_size(line->node.type)};
    return emit(compiler, access, line->node.argument_count);
}

static uint16_t emit_fold(struct compiler *compiler, const struct line *line, const uint16_t *in) {
    const struct fold *fold = line->fold;
    struct instruction feed = {DO_FOLD, .in = {in[0], in[0], in[1]}, .fold = fold};
    feed.has_indices = line->node.argument_count == 2;
    if (fold->kind == FOLD_SUM)
        return emit(compiler, feed, 1);
    vector_op *to_keys = compiler->result->isa->keys->ops[fold->type][fold->seeks_least];
    feed.in[1] = emit(compiler, (struct instruction){DO_COMPUTE, .in = {in[0]}, .op = to_keys}, 0);
    return emit(compiler, feed, 2 + feed.has_indices);
}

static uint16_t emit_line(struct compiler *compiler, const struct line *line) {
    const struct ir_node *node = &line->node;
    struct instruction instruction = {.action = DO_COMPUTE};
    jm_type type = node->type;
    for (int i = 0; i < node->argument_count; i++) {
        instruction.in[i] = compiler->register_of[node->arguments[i]];
        type = compiler->listing->lines[node->arguments[i]].node.type;
    }
    switch (node->op) {
    case IR_LOAD:
    case IR_ACC:
    case IR_TAKE:
    case IR_STORE:
        return node->index == SLOT_HELD ? emit_held(compiler, line, instruction.in[0])
                                        : emit_access(compiler, node, instruction.in[0]);
    case IR_REDUCE:
        return emit_fold(compiler, line, instruction.in);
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

static void emit_listing(struct compiler *compiler, const struct listing *listing) {
    struct interpreter *result = compiler->result;
    int stores = 0;
    for (int i = 0; i < listing->count; i++) {
        const struct ir_node *node = &listing->lines[i].node;
        for (int j = 0; j < node->argument_count; j++)
            compiler->node_uses[node->arguments[j]]++;
        stores += node->op == IR_STORE && node->index != SLOT_HELD;
        if (is_uniform(node))
            compiler->register_of[i] = emit(compiler, (struct instruction){DO_FILL, .node = *node}, 0);
    }
    result->fill_count = result->count;
    result->has_one_store = stores <= 1;
    for (int i = 0; i < listing->count; i++) {
        const struct line *line = &listing->lines[i];
        if (is_uniform(&line->node))
            continue;
        compiler->register_of[i] = emit_line(compiler, line);
        if (line->node.op != IR_STORE && line->node.op != IR_REDUCE)
            compiler->uses_left[compiler->register_of[i]] += compiler->node_uses[i] - 1;
    }
}

/* What lies the other way is transposed as it is loaded, which takes several rows at once. Short rows that
 * are swept across lie so. */
static int span_columns_for(const struct problem *problem, bool transposed) {
    if (transposed && problem->program->reduction_count && problem->n > 2 && problem->n < VECTOR_GRAIN)
        return MAX_SPAN / (int)problem->n & -VECTOR_GRAIN;
    return program_crosses(problem, transposed) ? CROSSING_COLUMNS : MAX_SPAN;
}

struct interpreter *interpreter_of_listing(const struct isa *isa, const struct problem *problem,
                                           const struct listing *listing, bool transposed) {
    size_t capacity = (size_t)listing->count * INSTRUCTIONS_PER_NODE;
    struct interpreter *result = malloc(sizeof *result + capacity * sizeof *result->code);
    if (!result)
        return NULL;
    *result = (struct interpreter){.isa = isa, .problem = problem, .transposed = transposed};
    struct compiler compiler = {.result = result, .listing = listing, .transposed = transposed};
    emit_listing(&compiler, listing);

    /* A load waits for a recent store to the same place in another page. So registers start at two places in
     * their pages, far apart, which also spreads them over the sets of the cache. Each has a vector to spare.
     */
    const int64_t room = REGISTER_FILE_BYTES / MAX(compiler.register_count, 1);
    result->span = (int)MIN((room - CACHE_LINE) / (int)sizeof(double) & -VECTOR_GRAIN, MAX_SPAN);
    result->span_columns = MIN(span_columns_for(problem, transposed), result->span);
    result->register_bytes = (int)MIN(room & -CACHE_LINE, 3 * MAX_SPAN * (int)sizeof(float));
    result->streams = !problem->is_product && problem->m * problem->n > MIB;
    return trimmed(result, sizeof *result + result->count * sizeof *result->code);
}

static struct interpreter *interpreter_of_program(const struct isa *isa, const struct problem *problem,
                                                  bool transposed, bool stores_to_acc) {
    struct listing *listing = listing_new(problem->program->node_count);
    if (!listing)
        return NULL;
    for (; listing->count < (int)problem->program->node_count; listing->count++)
        listing->lines[listing->count].node = problem->program->nodes[listing->count];
    if (stores_to_acc)
        listing->lines[listing->count - 1].node.index = SLOT_ACC;
    struct interpreter *result = interpreter_of_listing(isa, problem, listing, transposed);
    free(listing);
    return result;
}

struct interpreter *interpreter_new(const struct isa *isa, const struct problem *problem, bool transposed) {
    return interpreter_of_program(isa, problem, transposed, false);
}

struct interpreter *interpreter_of_scores(const struct isa *isa, const struct problem *problem) {
    return interpreter_of_program(isa, problem, false, true);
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
        if (node->op == IR_STORE && slot_is_reduced(problem, node->index))
            continue;
        if (node->op == IR_LOAD || node->op == IR_STORE)
            cycles += access_cost(&problem->operands[node->index], transposed);
        else if (node->op == IR_TAKE)
            cycles += transposed ? 3 : 0.3 + access_cost(&problem->operands[node->index], false);
        else if (node->op == IR_REDUCE)
            cycles += node->reduction == REDUCE_LOGSUMEXP ? 3 : 0.3;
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
    for (uint32_t used = elementwise_slots(problem); used; used &= used - 1) {
        struct layout layout = layout_of(&problem->operands[__builtin_ctz(used)], transposed);
        if (llabs(layout.column_stride) >= CACHE_LINE && llabs(layout.row_stride) == layout.size)
            return true;
    }
    return false;
}
