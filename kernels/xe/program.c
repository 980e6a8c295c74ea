#include "kernels/xe/program.h"

_Static_assert(IR_MAX_NODES <= 1 << (XE_NODE_Y - XE_NODE_X), "an argument's field");
_Static_assert(IR_LOWERED_END - IR_FIRST_FUNCTION <= 64, "a bit for each function");
_Static_assert(2 * JM_MAX_OPERANDS <= 1 << (XE_NODE_PART - XE_NODE_SLOT),
               "a place for each half of each output");
_Static_assert(TYPE_END <= 1 << (XE_NODE_ELEMENT - XE_NODE_TYPE), "a type's field");
_Static_assert((int)XE_SLOTS == MAX_SLOTS && (int)XE_A == SLOT_A && (int)XE_B == SLOT_B &&
                   (int)XE_D == SLOT_D && (int)XE_C == SLOT_C,
               "the kernels' names for the slots");

enum xe_program_mode xe_mode_of(const struct problem *problem) {
    if (problem->shortcut == SHORTCUT_COPY)
        return XE_BUILT_IN;
    bool has_complex = false;
    for (int i = 0; i < problem->operand_count; i++)
        has_complex |= type_is_complex(problem->operands[i].type);
    if (problem->shortcut != SHORTCUT_NONE && problem->is_product && !has_complex)
        return XE_BUILT_IN;
    return problem->program->node_count <= XE_FOLDED_NODES ? XE_FOLDED : XE_INTERPRETED;
}

bool xe_needs_fp64(const struct problem *problem) {
    if (problem->shortcut == SHORTCUT_COPY)
        return false;
    for (int i = 0; i < problem->operand_count; i++)
        if (type_part(problem->operands[i].type) == JM_F64)
            return true;
    for (uint32_t i = 0; i < problem->program->node_count; i++)
        if (problem->program->nodes[i].type == JM_F64)
            return true;
    return false;
}

bool xe_is_top(const struct problem *problem) {
    const struct ir_program *program = problem->program;
    return problem->reduced &&
           ir_is_top(&program->nodes[program->nodes[program->node_count - 1].arguments[0]]);
}

static int reductions_before(const struct ir_program *program, const struct ir_node *node) {
    int count = 0;
    for (const struct ir_node *earlier = program->nodes; earlier < node; earlier++)
        count += earlier->op == IR_REDUCE;
    return count;
}

static uint64_t node_code(const struct problem *problem, const struct ir_node *node) {
    bool has_operand = node->op == IR_LOAD || node->op == IR_TAKE || node->op == IR_STORE;
    uint64_t op = node->op == IR_STORE && slot_is_reduced(problem, node->index) ? XE_STORE_RESULT : node->op;
    uint64_t type = node->argument_count ? problem->program->nodes[node->arguments[0]].type : node->type;
    uint64_t slot = has_operand ? node->index : 0;
    uint64_t element = node->op == IR_CONVERT ? node->index : JM_TYPE_NONE;
    uint64_t has_index = node->op == IR_REDUCE && node->argument_count > 1;
    if (has_operand)
        element = type_part(problem->operands[slot].type);
    if (node->op == IR_REDUCE) {
        element = node->reduction;
        slot = reductions_before(problem->program, node);
    }
    uint64_t code = op << XE_NODE_OP | type << XE_NODE_TYPE | element << XE_NODE_ELEMENT |
                    slot << XE_NODE_SLOT | (uint64_t)node->part << XE_NODE_PART |
                    has_index << XE_NODE_HAS_INDEX;
    for (int i = 0; i < node->argument_count; i++)
        code |= (uint64_t)node->arguments[i] << (XE_NODE_X + i * (XE_NODE_Y - XE_NODE_X));
    return code;
}

void xe_kernel_variant(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                       struct xe_variant *variant) {
    xe_built_in_variant(gpu, family, problem->sum_type, variant);
    if (xe_mode_of(problem) != XE_FOLDED)
        return;
    const struct ir_program *program = problem->program;
    variant->constants[XE_CONSTANT_NODE_COUNT] = program->node_count;
    for (uint32_t i = 0; i < program->node_count; i++) {
        variant->constants[variant->end++] = node_code(problem, &program->nodes[i]);
        variant->constants[variant->end++] = program->nodes[i].value.u64;
    }
}

void xe_interpreter_variant(const struct xe_gpu *gpu, const struct problem *problem,
                            struct xe_variant *variant) {
    xe_built_in_variant(gpu, XE_INTERPRET, JM_TYPE_NONE, variant);
    for (uint32_t i = 0; i < problem->program->node_count; i++) {
        const struct ir_node *node = &problem->program->nodes[i];
        int id = node->type == JM_F64 ? XE_CONSTANT_F64_FUNCTIONS : XE_CONSTANT_F32_FUNCTIONS;
        if (node->op >= IR_FIRST_FUNCTION)
            variant->constants[id] |= UINT64_C(1) << (node->op - IR_FIRST_FUNCTION);
    }
}

int xe_node_count(const struct problem *problem) {
    return xe_mode_of(problem) == XE_BUILT_IN ? 0 : (int)problem->program->node_count;
}

static uint64_t scalar_as_sum(const struct problem *problem, const jm_number *scalars, int index) {
    struct ir_node node = {.op = IR_SCALAR, .type = problem->sum_type, .index = index};
    return ir_scalar_value(&node, scalars).u64;
}

void xe_write_program(const struct problem *problem, const jm_number *scalars, struct xe_launch *launch) {
    const struct ir_program *program = problem->program;
    launch->node_count = xe_node_count(problem);
    if (problem->shortcut == SHORTCUT_COPY) {
        launch->source = __builtin_ctz(program->read);
        launch->target = __builtin_ctz(program->written);
    } else if (launch->node_count == 0) {
        launch->adds_c = problem->shortcut == SHORTCUT_SCALE_ADD;
        launch->alpha = scalar_as_sum(problem, scalars, SCALAR_ALPHA);
        launch->beta = launch->adds_c ? scalar_as_sum(problem, scalars, SCALAR_BETA) : 0;
    }
    struct xe_node *encoded = (struct xe_node *)(launch + 1);
    for (int i = 0; i < launch->node_count; i++) {
        const struct ir_node *node = &program->nodes[i];
        encoded[i].code = node_code(problem, node);
        encoded[i].value = node->op == IR_SCALAR ? ir_scalar_value(node, scalars).u64 : node->value.u64;
    }
}
