#include "server/worker/schedule/merge/rows.h"

#include <string.h>

static struct stack *stack_of(const struct product *product) {
    return OWNER(product->member.merger, struct stack, merger);
}

static bool moves(const struct stacked_operand *operand, bool is_outward) {
    return operand->row_bytes && (is_outward ? operand->is_written : operand->is_read);
}

static uint64_t offset_in_stack(const struct stacked_operand *operand, int row) {
    return operand->offset + operand->pitch * row;
}

/* Binds x and y, and returns the plan if it is ready. */
static struct plan *plan_copy(struct stack *stack, const struct product *product, int index, bool is_outward,
                              struct binding *binding) {
    const struct stacked_operand *operand = &stack->shape->operands[index];
    uint64_t own_offset = product->binding.offsets[index];
    binding->memory[is_outward] = product->binding.memory[index];
    binding->offsets[is_outward] = own_offset;
    binding->memory[!is_outward] = &stack->memory[operand->on_device]->memory;
    binding->offsets[!is_outward] = offset_in_stack(operand, product->first_row);
    struct stack_task task = {index, product->stackable->rows, is_outward, alignment_class(own_offset, 1),
                              product->stackable->row_strides[index]};
    return stack_plan(stack, task, binding);
}

static void copy_here(const struct product *product, int index, bool is_outward) {
    const struct stacked_operand *operand = &stack_of(product)->shape->operands[index];
    char *own = product->binding.memory[index]->address + product->binding.offsets[index];
    char *stacked =
        stack_of(product)->memory[false]->memory.address + offset_in_stack(operand, product->first_row);
    for (int row = 0; row < product->stackable->rows; row++) {
        char *own_row = own + row * product->stackable->row_strides[index],
             *stacked_row = stacked + row * operand->pitch;
        memcpy(is_outward ? own_row : stacked_row, is_outward ? stacked_row : own_row, operand->row_bytes);
    }
}

void rows_move(const struct product *product, bool is_outward) {
    struct stack *stack = stack_of(product);
    struct binding binding;
    for (int i = 0; i < stack->shape->operand_count; i++) {
        if (!moves(&stack->shape->operands[i], is_outward))
            continue;
        if (stack->shape->operands[i].is_copied_here)
            copy_here(product, i, is_outward);
        else
            stack_run(stack, plan_copy(stack, product, i, is_outward, &binding), &binding);
    }
}

void rows_bind(const struct stack *stack, const struct product *product, struct binding *binding) {
    *binding = product->binding;
    for (int i = 0; i < stack->shape->operand_count; i++) {
        const struct stacked_operand *operand = &stack->shape->operands[i];
        if (operand->row_bytes) {
            binding->memory[i] = &stack->memory[operand->on_device]->memory;
            binding->offsets[i] = operand->offset;
        }
    }
}

static bool copies_are_ready(struct stack *stack, const struct product *product, bool is_outward) {
    struct binding binding = {0};
    for (int i = 0; i < stack->shape->operand_count; i++) {
        const struct stacked_operand *operand = &stack->shape->operands[i];
        if (moves(operand, is_outward) && !operand->is_copied_here &&
            !plan_copy(stack, product, i, is_outward, &binding))
            return false;
    }
    return true;
}

struct plan *rows_prepare(struct stack *stack, struct product *const *members, int count, int height) {
    if (!stack_has_memory(stack))
        return NULL;
    for (int i = 0; i < count; i++)
        if (!copies_are_ready(stack, members[i], false) || !copies_are_ready(stack, members[i], true))
            return NULL;
    struct binding binding;
    rows_bind(stack, members[0], &binding);
    return stack_plan(stack, (struct stack_task){WHOLE_JOB, .rows = height}, &binding);
}
