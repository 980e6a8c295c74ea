#include "kernels/cpu/values.h"

#include <math.h>
#include <stdlib.h>

static uint16_t append(struct values *values, struct ir_node node) {
    values->list[values->count] = (struct value){.node = node, .first = UINT8_MAX};
    return (uint16_t)values->count++;
}

static uint16_t append_op(struct values *values, enum ir_op op, jm_type type, int count, int x, int y,
                          int z) {
    return append(values,
                  (struct ir_node){.op = op, .type = type, .arguments = {x, y, z}, .argument_count = count});
}

static uint16_t append_real(struct values *values, jm_type type, double real) {
    union ir_value value = value_of_number(type, &(jm_number){.kind = JM_REAL, .as.real = real});
    return append(values, (struct ir_node){.op = IR_CONSTANT, .type = type, .value = value});
}

/* log(sum(exp(x - shift))) + shift, where the shift is the maximum if that is finite. */
static uint16_t append_logsumexp(struct values *values, struct ir_node reduce) {
    const jm_type type = reduce.type;
    reduce.reduction = REDUCE_MAX;
    int max = append(values, reduce), size = append_op(values, IR_ABS, type, 1, max, 0, 0);
    int infinity = append_real(values, type, INFINITY), zero = append_real(values, type, 0);
    int is_finite = append_op(values, IR_LESS, JM_S32, 2, size, infinity, 0);
    int shift = append_op(values, IR_SELECT, type, 3, is_finite, max, zero);
    int shifted = append_op(values, IR_SUBTRACT, type, 2, reduce.arguments[0], shift, 0);
    reduce.arguments[0] = append_op(values, IR_EXP, type, 1, shifted, 0, 0);
    reduce.reduction = REDUCE_SUM;
    int logarithm = append_op(values, IR_LOG, type, 1, append(values, reduce), 0, 0);
    return append_op(values, IR_ADD, type, 2, logarithm, shift, 0);
}

static void copy_program(struct values *values, const struct ir_program *program) {
    uint16_t copies[IR_MAX_NODES] = {0};
    for (uint32_t i = 0; i < program->node_count; i++) {
        struct ir_node node = program->nodes[i];
        for (int j = 0; j < node.argument_count; j++)
            node.arguments[j] = copies[node.arguments[j]];
        copies[i] =
            node.reduction == REDUCE_LOGSUMEXP ? append_logsumexp(values, node) : append(values, node);
    }
}

static bool varies_by_itself(const struct problem *problem, const struct ir_node *node) {
    if (node->op == IR_LOAD || node->op == IR_TAKE)
        return problem->operands[node->index].col_stride;
    return node->op == IR_COL || node->op == IR_ACC;
}

bool takes_single_elements(const struct problem *problem, int slot) {
    bool varies[IR_MAX_NODES] = {0};
    for (uint32_t i = 0; i < problem->program->node_count; i++) {
        const struct ir_node *node = &problem->program->nodes[i];
        if (node->op == IR_TAKE && node->index == slot && varies[node->arguments[0]])
            return true;
        varies[i] = varies_by_itself(problem, node);
        for (int j = 0; j < node->argument_count && node->op != IR_REDUCE; j++)
            varies[i] |= varies[node->arguments[j]];
    }
    return false;
}

static void find_levels(struct values *values, const struct problem *problem) {
    for (struct value *value = values->list; value < values->list + values->count; value++) {
        const struct ir_node *node = &value->node;
        value->varies = varies_by_itself(problem, node);
        for (int j = 0; j < node->argument_count; j++) {
            value->level = MAX(value->level, values->list[node->arguments[j]].level);
            value->varies |= values->list[node->arguments[j]].varies;
        }
        if (node->op == IR_STORE)
            value->varies = !slot_is_reduced(problem, node->index);
        if (node->op == IR_REDUCE || (node->op == IR_STORE && value->varies))
            values->stage_count = MAX(values->stage_count, value->level + 1);
        if (node->op == IR_REDUCE) {
            value->level++;
            value->varies = false;
        }
    }
}

/* An output may be an input, so only the last sweep stores. A value that varies is worth holding if it takes
 * longer to compute than to read. */
static void choose_held(struct values *values, int room) {
    for (struct value *value = values->list + values->count; value-- > values->list;) {
        const struct ir_node *node = &value->node;
        if (node->op == IR_REDUCE)
            value->first = value->last = value->level - 1;
        else if (node->op == IR_STORE && value->varies)
            value->first = value->last = values->stage_count - 1;
        if (value->first > value->last)
            continue;
        bool is_costly = node->op >= IR_FIRST_FUNCTION || node->op == IR_DIVIDE;
        value->is_held =
            value->varies ? is_costly && value->first < value->last && room-- > 0 : value->level > 0;
        if (value->is_held && !value->varies && node->op != IR_REDUCE)
            continue; /* no sweep needs its arguments */
        for (int j = 0; j < node->argument_count; j++) {
            struct value *argument = &values->list[node->arguments[j]];
            argument->first = MIN(argument->first, value->first);
            argument->last = MAX(argument->last, value->is_held ? value->first : value->last);
        }
    }
}

struct values *values_of(const struct problem *problem, int room) {
    size_t count = problem->program->node_count + NODES_OF_LOGSUMEXP * problem->program->reduction_count;
    struct values *values = malloc(sizeof *values + count * sizeof *values->list);
    if (!values)
        return NULL;
    *values = (struct values){0};
    copy_program(values, problem->program);
    find_levels(values, problem);
    choose_held(values, room);
    return values;
}
