#include "server/backends/cuda/routes/independence.h"

enum { MOST_SIDE_BY_SIDE = 4 };

struct span {
    uintptr_t start, end;
};

static struct span span_of(const struct task *task, int slot) {
    const struct problem *problem = task->problem;
    int64_t size = type_size(problem->operands[slot].type), lowest = 0;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        lowest += MIN(axis_stride(problem, slot, axis), 0) * (axis_size(problem, axis) - 1);
    uintptr_t start = (uintptr_t)(task->arguments.data[slot] + lowest * size);
    return (struct span){start, start + operand_span(problem, slot)};
}

static bool writes_into(const struct task *writer, const struct task *other) {
    for (uint32_t written = writer->problem->program->written; written; written &= written - 1) {
        struct span output = span_of(writer, __builtin_ctz(written));
        for (int slot = 0; slot < other->problem->operand_count; slot++) {
            if (other->memory[slot]->read_only)
                continue;
            struct span used = span_of(other, slot);
            if (output.start < used.end && used.start < output.end)
                return true;
        }
    }
    return false;
}

static bool is_plain_product(const struct task *task) {
    return task->problem->is_product && !task->problem->features && !task->segment_count;
}

/* Only a kernel that waits is sure to find no stale line in its multiprocessor's cache, which the factors
 * pass by. And the workspace may be in use. */
static bool needs_no_wait(const struct task *task) {
    const struct plan *plan = task->prepared;
    for (int slot = SLOT_D; slot < task->problem->operand_count; slot++)
        if (slot_is_read(task->problem, slot) && !task->memory[slot]->read_only)
            return false;
    return !plan->choice.workspace && plan->slicing.count == 1;
}

bool is_independent(const struct burst *burst, const struct task *task) {
    for (int i = burst->count - 1; i >= 0 && burst->count - i < MOST_SIDE_BY_SIDE; i--) {
        const struct task *earlier = burst->slices[i].task;
        if (earlier->arguments.data[SLOT_A] != task->arguments.data[SLOT_A] || !is_plain_product(earlier) ||
            !is_plain_product(task) || writes_into(earlier, task) || writes_into(task, earlier))
            return false;
        if (!burst->slices[i].options.is_independent)
            return needs_no_wait(task);
    }
    return false;
}
